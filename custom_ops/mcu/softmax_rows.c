// Softmax along each row, or its logarithm.
#include "exponential.h"

struct softmax_rows {
  uint32_t rows, columns, logarithmic;
};

// ln(1 + x) for x >= 0, as n ln(2) + 2 atanh(s) with |s| below 0.172.
static float log_of_one_plus(float x) {
  if (not_a_number(x)) return x;
  const uint32_t bits = to_bits(1.0f + x), n = (bits - to_bits(0.70710678f)) >> 23;
  const float rest = n ? from_bits(bits - (n << 23)) - 1.0f : x;
  const float s = rest / (2.0f + rest), q = s * s;
  return (float)n * 0.693147181f + s * (2.0f + q * (2.0f / 3 + q * (2.0f / 5 + q * (2.0f / 7 + q * (2.0f / 9)))));
}

static void softmax_row(const struct softmax_rows* p, const float* x, float* y) {
  uint32_t first = 0;
  for (uint32_t i = 1; i < p->columns; ++i) first = rank_of_float(x[i]) > rank_of_float(x[first]) ? i : first;
  const float largest = x[first];
  // The sum without the largest's own 1, and what its rounding has lost.
  float others = 0.0f, lost = 0.0f;
  for (uint32_t i = 0; i < p->columns; ++i) {
    const float gap = x[i] - largest, power = decay(gap);
    const float term = (i == first ? gap : power) - lost, sum = others + term;
    lost = (sum - others) - term;
    others = sum;
    y[i] = p->logarithmic ? gap : power;
  }
  const float norm = p->logarithmic ? log_of_one_plus(others) : 1.0f / (1.0f + others);
  for (uint32_t i = 0; i < p->columns; ++i) y[i] = p->logarithmic ? y[i] - norm : y[i] * norm;
}

static void softmax_rows(const struct softmax_rows* p, const float* x, float* y, void* scratch) {
  (void)scratch;
  for (uint32_t row = 0; row < p->rows; ++row) softmax_row(p, x + row * p->columns, y + row * p->columns);
}
