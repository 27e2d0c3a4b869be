#ifndef MAMDEPLOY_RECTIFY_H
#define MAMDEPLOY_RECTIFY_H

#include "float_bits.h"

// ReLU in place, where NaN stays NaN.
static inline void rectify(float* y, uint32_t count) {
  for (uint32_t i = 0; i < count; ++i) y[i] = from_bits(below_zero(y[i]) ? 0 : to_bits(y[i]));
}

#endif
