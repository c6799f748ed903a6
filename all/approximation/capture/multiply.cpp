// out = left · right + bias, for matrices that fit the cache. After a ReLU most of `left` is 0, and that is skipped.
// Each sum runs in the order of its inner index, so neither the skipping nor the threads change a result.
#include <torch/csrc/inductor/cpp_prefix.h>

#include <c10/util/Unroll.h>
#include <vector>

namespace {
using Vector = at::vec::Vectorized<float>;
using Index = int64_t;
constexpr Index LANES = Vector::size();
constexpr Index PANEL = 8 * LANES;  // columns of `right` that are packed together
constexpr Index SUMS = LANES == 16 ? 24 : 12;  // the registers that can hold sums
constexpr Index WORD = 64;  // inner indices in one word of flags; that many rows of a panel fit the first cache
constexpr double SPARSE = 0.6;  // share of nonzero values below which skipping is faster
constexpr Index PARALLEL = 1 << 21;  // multiplications from which threads pay

Index pieces(Index size, Index piece) { return (size + piece - 1) / piece; }

float* room(std::vector<Vector>& scratch, Index floats) {
  scratch.resize(std::max<size_t>(scratch.size(), pieces(floats, LANES)));
  return reinterpret_cast<float*>(scratch.data());
}

// Into rows that are `pitch` apart, and padded with zeros to whole vectors.
void copy(const float* from, Index down, Index across, Index rows, Index columns, float* to, Index pitch) {
  for (Index i = 0; i < rows && columns % LANES; i++) Vector(0).store(to + i * pitch + columns / LANES * LANES);
  if (across == 1) {
    for (Index i = 0; i < rows; i++)
      for (Index j = 0; j < columns; j += LANES)
        Vector::loadu(from + i * down + j, std::min(LANES, columns - j)).store(to + i * pitch + j);
    return;
  }
  for (Index j = 0; j < columns; j += LANES)
    for (Index i = 0; i < rows; i += LANES) {
      if (down == 1 && i + LANES <= rows && j + LANES <= columns) {
        at::vec::transpose_mxn<float, LANES, LANES>(from + j * across + i, across, to + i * pitch + j, pitch);
        continue;
      }
      for (Index y = j; y < std::min(columns, j + LANES); y++)
        for (Index x = i; x < std::min(rows, i + LANES); x++) to[x * pitch + y] = from[x * down + y * across];
    }
}

// Some rows of `left` times one panel of `right`. `last` is how many columns its last vector has.
struct Piece {
  const float *left, *panel, *bias;
  float* out;
  Index inner, left_pitch, panel_pitch, out_pitch, last;

  template <Index V> Vector read(const float* row, Index v) const {
    return !row ? Vector(0) : v < V - 1 ? Vector::loadu(row + v * LANES) : Vector::loadu(row + v * LANES, last);
  }

  template <Index V> void write(Vector sum, float* row, Index v) const {
    v < V - 1 ? sum.store(row + v * LANES) : sum.store(row + v * LANES, last);
  }

  template <Index V, Index R = std::min<Index>(SUMS / V, 8)> void dense(Index i, Index end) const {
    for (; i + R <= end; i += R) {
      Vector sums[R * V];
      c10::ForcedUnroll<R * V>{}([&](auto s) { sums[s] = read<V>(bias, s % V); });
      for (Index k = 0; k < inner; k++)
        c10::ForcedUnroll<R * V>{}([&](auto s) {
          const Vector factor(left[(i + s / V) * left_pitch + k]);
          sums[s] = at::vec::fmadd(factor, Vector::loadu(panel + k * panel_pitch + s % V * LANES), sums[s]);
        });
      c10::ForcedUnroll<R * V>{}([&](auto s) { write<V>(sums[s], out + (i + s / V) * out_pitch, s % V); });
    }
    if constexpr (R > 1) dense<V, R / 2>(i, end);
  }

  template <Index V> void sparse(Index begin, Index end, const uint64_t* flags) const {
    const Index words = pieces(inner, WORD);
    for (Index word = 0; word < words; word++)
      for (Index i = begin; i < end; i++) {
        Vector sums[V];
        c10::ForcedUnroll<V>{}([&](auto v) { sums[v] = read<V>(word ? out + i * out_pitch : bias, v); });
        const float *factors = left + i * left_pitch + word * WORD, *rows = panel + word * WORD * panel_pitch;
        for (uint64_t todo = flags[i * words + word]; todo; todo &= todo - 1) {
          const Index k = __builtin_ctzll(todo);
          const Vector factor(factors[k]);
          c10::ForcedUnroll<V>{}([&](auto v) {
            sums[v] = at::vec::fmadd(factor, Vector::loadu(rows + k * panel_pitch + v * LANES), sums[v]);
          });
        }
        c10::ForcedUnroll<V>{}([&](auto v) { write<V>(sums[v], out + i * out_pitch, v); });
      }
  }

  template <Index V = PANEL / LANES> void run(Index vectors, Index begin, Index end, const uint64_t* flags) const {
    if constexpr (V > 1)
      if (vectors < V) return run<V - 1>(vectors, begin, end, flags);
    if (flags && V > 3) return sparse<V>(begin, end, flags);
    if constexpr (V <= SUMS / 6) {
      dense<V>(begin, end);
    } else {
      constexpr Index FIRST = SUMS / 6, SKIP = FIRST * LANES;
      Piece{left, panel, bias, out, inner, left_pitch, panel_pitch, out_pitch, LANES}.dense<FIRST>(begin, end);
      const Piece rest{left, panel + SKIP, bias ? bias + SKIP : bias, out + SKIP, inner, left_pitch, panel_pitch, out_pitch, last};
      rest.run<V - FIRST>(V - FIRST, begin, end, nullptr);
    }
  }
};

// Sets a bit for each value of these rows that is not 0, and counts them.
Index flag(const float* left, Index pitch, Index inner, Index begin, Index end, uint64_t* flags) {
  Index count = 0;
  for (Index i = begin, words = pieces(inner, WORD); i < end; i++)
    for (Index word = 0; word < words; word++) {
      uint64_t bits = 0;
      for (Index k = word * WORD; k < std::min(inner, (word + 1) * WORD); k += LANES) {
        const int zeros = Vector::loadu(left + i * pitch + k, std::min(LANES, inner - k)).zero_mask();
        bits |= uint64_t(~zeros & ((1 << LANES) - 1)) << k % WORD;
      }
      count += __builtin_popcountll(flags[i * words + word] = bits);
    }
  return count;
}

// `down` and `across` are a matrix's strides. `out` is contiguous, and `bias` may be null.
void multiply(
    const float* left, const float* right, const float* bias, float* out, Index rows, Index inner, Index columns,
    Index left_down, Index left_across, Index right_down, Index right_across) {
  static thread_local std::vector<Vector> scratch[3];
  const Index panels = pieces(columns, PANEL), panel_pitch = std::min(PANEL, pieces(columns, LANES) * LANES);
  const Index left_pitch = left_across == 1 ? left_down : (pieces(inner, LANES) + 1) * LANES;
  float* packed = room(scratch[0], panels * inner * panel_pitch);
  float* turned = left_across == 1 ? nullptr : room(scratch[1], rows * left_pitch);
  auto* flags = reinterpret_cast<uint64_t*>(room(scratch[2], 2 * rows * pieces(inner, WORD)));

  auto work = [&](Index thread, Index threads) {
    for (Index p = thread; p < panels; p += threads) {
      const Index width = std::min(PANEL, columns - p * PANEL);
      copy(right + p * PANEL * right_across, right_down, right_across, inner, width, packed + p * inner * panel_pitch, panel_pitch);
    }
    if (threads > 1) {
#pragma omp barrier
    }
    const Index share = pieces(pieces(rows, threads), LANES) * LANES;
    const Index begin = std::min(rows, thread * share), end = std::min(rows, begin + share);
    if (turned) copy(left + begin * left_down, left_down, left_across, end - begin, inner, turned + begin * left_pitch, left_pitch);
    const float* own = turned ? turned : left;
    const bool is_sparse = columns > 3 * LANES && flag(own, left_pitch, inner, begin, end, flags) < SPARSE * (end - begin) * inner;
    for (Index p = 0; p < panels; p++) {
      const Index width = std::min(PANEL, columns - p * PANEL), vectors = pieces(width, LANES);
      const Piece piece{own, packed + p * inner * panel_pitch, bias ? bias + p * PANEL : bias, out + p * PANEL,
                        inner, left_pitch, panel_pitch, columns, width - (vectors - 1) * LANES};
      piece.run(vectors, begin, end, is_sparse ? flags : nullptr);
    }
  };
  if (rows * inner * columns < PARALLEL) return work(0, 1);
#pragma omp parallel
  work(omp_get_thread_num(), omp_get_num_threads());
}
}  // namespace
