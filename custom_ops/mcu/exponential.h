#ifndef MAMDEPLOY_EXPONENTIAL_H
#define MAMDEPLOY_EXPONENTIAL_H

#include "float_bits.h"

// exp(x) - 1 for |x| up to ln(2) / 2, by Taylor's series.
static inline float small_exponential(float x) {
  return x +
         x * x * (0.5f + x * (1.0f / 6 + x * (1.0f / 24 + x * (1.0f / 120 + x * (1.0f / 720 + x * (1.0f / 5040))))));
}

// exp(-|x|), as 2^-n * exp(n ln(2) - |x|).
static float decay(float x) {
  if (magnitude_bits(x) > to_bits(104.0f)) return not_a_number(x) ? x : 0.0f;
  const float size = from_bits(magnitude_bits(x));
  const int32_t n = (int32_t)(size * 1.44269504f + 0.5f);
  // ln(2) in two parts, the first so short that its product is exact.
  const float rest = ((float)n * 0.693359375f - size) - (float)n * 2.12194440e-4f;
  const float power = 1.0f + small_exponential(rest);
  if (n < 126) return from_bits(to_bits(power) - ((uint32_t)n << 23));
  return from_bits(to_bits(power) - ((uint32_t)(n - 64) << 23)) * 0x1p-64f;
}

#endif
