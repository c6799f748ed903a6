// A matrix product for Python. It follows multiply.cpp in one unit.
extern "C" void kernel(
    const float* left, const float* right, const float* bias, float* out, int64_t has_bias, int64_t rows, int64_t inner,
    int64_t columns, int64_t left_down, int64_t left_across, int64_t right_down, int64_t right_across) {
  multiply(left, right, has_bias ? bias : nullptr, out, rows, inner, columns, left_down, left_across, right_down, right_across);
}
