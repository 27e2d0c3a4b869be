#ifndef MAMDEPLOY_RECTIFY_H
#define MAMDEPLOY_RECTIFY_H

#include <stdint.h>

// ReLU in place, where NaN stays NaN. Comparing bits needs no call on a core without an FPU.
static inline void rectify(float* y, uint32_t count) {
  for (uint32_t i = 0; i < count; ++i) {
    union {
      float real;
      uint32_t bits;
    } value;
    value.real = y[i];
    if (value.bits - 0x80000000u <= 0x7f800000) y[i] = 0.0f;
  }
}

#endif
