// One layer of an LSTM or a GRU over a whole sequence, forwards or backwards. It follows multiply.cpp in one unit.
namespace {
Vector sigmoid(Vector x) { return Vector(1) / (Vector(1) + x.neg().exp()); }
Vector slope(Vector sigmoid) { return sigmoid * (Vector(1) - sigmoid); }
Vector squash(Vector x) { return Vector(2) * sigmoid(x + x) - Vector(1); }  // tanh

// One row's blocks of `width` values, at one place in each.
struct Blocks {
  float* row;
  Index width, count;
  Vector operator[](Index block) const { return Vector::loadu(row + block * width, count); }
  void set(std::initializer_list<Vector> values) const {
    for (Index block = 0; block < Index(values.size()); block++) values.begin()[block].store(row + block * width, count);
  }
};

// `standard` gets the row at mean 0 and variance 1, and then the factor that did it.
void normalize(float* row, float* standard, const float* gain, const float* shift, Index size) {
  float mean = 0, variance = 0;
#pragma omp simd reduction(+ : mean)
  for (Index j = 0; j < size; j++) mean += row[j] / size;
#pragma omp simd reduction(+ : variance)
  for (Index j = 0; j < size; j++) variance += (row[j] - mean) * (row[j] - mean) / size;
  const float factor = standard[size] = 1 / std::sqrt(variance + 1e-5f);
#pragma omp simd
  for (Index j = 0; j < size; j++) row[j] = (standard[j] = (row[j] - mean) * factor) * gain[j] + shift[j];
}

void normalize_backward(const float* slopes, float* before, const float* standard, const float* gain, Index size) {
  float mean = 0, along = 0;
#pragma omp simd reduction(+ : mean, along)
  for (Index j = 0; j < size; j++) mean += slopes[j] * gain[j] / size, along += slopes[j] * gain[j] * standard[j] / size;
#pragma omp simd
  for (Index j = 0; j < size; j++) before[j] = standard[size] * (slopes[j] * gain[j] - mean - standard[j] * along);
}
}  // namespace

// `state` is each row's h and c, or going backwards their gradients, and changes in place. Going backwards, `inputs` is
// written and `outputs` read, as gradients. `saved` has seven blocks a row: h and c before the step, four gates, and c.
extern "C" void kernel(
    float* inputs, float* outputs, float* state, float* saved, float* standard, float* hidden, float* products,
    const float* keeps, const float* weight, const float* bias, const float* gain, const float* shift, int64_t steps,
    int64_t rows, int64_t width, int64_t is_lstm, int64_t is_normed, int64_t is_backward) {
  const Index size = (is_lstm ? 4 : 3) * width;
  const Vector one(1);
  std::vector<float> carried(rows * width);
  for (Index step = 0; step < steps; step++) {
    const Index first = (is_backward ? steps - 1 - step : step) * rows;
    auto each_vector = [&](auto visit) {
      for (Index i = 0; i < rows; i++)
        for (Index j = 0; j < width; j += LANES) {
          auto at = [&](float* all, Index row, Index pitch) { return Blocks{all + row * pitch + j, width, std::min(LANES, width - j)}; };
          const Index r = first + i;
          visit(at(inputs, r, size), at(hidden, r, size), at(saved, r, 7 * width), at(outputs, r, width),
                at(state, i, 2 * width), at(carried.data(), i, width), Vector(keeps[r]));
        }
    };
    if (!is_backward) {
      each_vector([&](Blocks, Blocks, Blocks old, Blocks, Blocks now, Blocks, Vector keep) { old.set({now[0] * keep, now[1] * keep}); });
      multiply(saved + first * 7 * width, weight, bias, hidden + first * size, rows, width, size, 7 * width, 1, size, 1);
      for (Index r = first; is_normed && r < first + rows; r++) normalize(hidden + r * size, standard + r * (size + 1), gain, shift, size);
      each_vector([&](Blocks x, Blocks p, Blocks old, Blocks out, Blocks now, Blocks, Vector) {
        const Vector a = sigmoid(x[0] + p[0]), b = sigmoid(x[1] + p[1]);
        if (is_lstm) {  // a admits, and b forgets
          const Vector fresh = squash(x[2] + p[2]), emit = sigmoid(x[3] + p[3]), c = b * old[1] + a * fresh;
          old.set({old[0], old[1], a, b, fresh, emit, c});
          now.set({emit * squash(c), c});
        } else {  // a resets, and b keeps
          const Vector fresh = squash(x[2] + a * p[2]);
          old.set({old[0], old[1], a, b, fresh, p[2], Vector(0)});
          now.set({fresh + b * (old[0] - fresh)});
        }
        out.set({now[0]});
      });
      continue;
    }
    each_vector([&](Blocks x, Blocks p, Blocks old, Blocks out, Blocks now, Blocks, Vector) {
      const Vector h = now[0] + out[0], a = old[2], b = old[3], fresh = old[4];
      if (is_lstm) {
        const Vector emit = old[5], squashed = squash(old[6]), c = now[1] + h * emit * (one - squashed * squashed);
        x.set({c * fresh * slope(a), c * old[1] * slope(b), c * a * (one - fresh * fresh), h * squashed * slope(emit)});
        p.set({x[0], x[1], x[2], x[3]});
        now.set({Vector(0), c * b});
      } else {
        const Vector inner = h * (one - b) * (one - fresh * fresh);
        x.set({inner * old[5] * slope(a), h * (old[0] - fresh) * slope(b), inner});
        p.set({x[0], x[1], inner * a});
        now.set({h * b});
      }
    });
    for (Index r = first; is_normed && r < first + rows; r++)
      normalize_backward(hidden + r * size, products + r * size, standard + r * (size + 1), gain, size);
    multiply((is_normed ? products : hidden) + first * size, weight, nullptr, carried.data(), rows, size, width, size, 1, width, 1);
    each_vector([&](Blocks, Blocks, Blocks, Blocks, Blocks now, Blocks back, Vector keep) { now.set({(now[0] + back[0]) * keep, now[1] * keep}); });
  }
}
