// ReLU, or with a slope that is not 0, the leaky one.
#include "float_bits.h"

struct relu_floats {
  uint32_t size;
  float slope;
};

static void relu_floats(const struct relu_floats* p, const float* x, float* y, void* scratch) {
  const float *end = x + p->size, slope = p->slope;
  (void)scratch;
  if (magnitude_bits(slope)) {
    for (; x != end; ++x) *y++ = below_zero(*x) ? *x * slope : *x;
  } else {
    for (; x != end; ++x) *y++ = from_bits(below_zero(*x) ? 0 : to_bits(*x));
  }
}
