// Tanh or the sigmoid.
#include "exponential.h"

struct squash {
  uint32_t size, hyperbolic;
};

// (1 - e) / (1 + e) for e = exp(-2|x|). Near 0, the series gives 1 - e without cancellation.
static float hyperbolic_tangent(float x) {
  const float twice = 2.0f * from_bits(magnitude_bits(x));
  const float drop = magnitude_bits(twice) < to_bits(0.34f) ? -small_exponential(-twice) : 1.0f - decay(twice);
  return from_bits(magnitude_bits(drop / (2.0f - drop)) | (to_bits(x) & SIGN_OF_FLOAT));
}

static float logistic(float x) {
  const float e = decay(x);
  return (below_zero(x) ? e : 1.0f) / (1.0f + e);
}

static void squash(const struct squash* p, const float* x, float* y, void* scratch) {
  (void)scratch;
  for (const float* end = x + p->size; x != end; ++x) *y++ = p->hyperbolic ? hyperbolic_tangent(*x) : logistic(*x);
}
