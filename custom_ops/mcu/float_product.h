// The float32 arithmetic that defines an int8 layer's output, on bit patterns and in 32-bit integers.
#ifndef MAMDEPLOY_FLOAT_PRODUCT_H
#define MAMDEPLOY_FLOAT_PRODUCT_H

#include <stdint.h>

// value / 2^shift, half to even, for a shift from 1 to 31.
static uint32_t shift_to_even(uint32_t value, int32_t shift) {
  const uint32_t whole = value >> shift;
  return whole + ((value << (32 - shift) | (whole & 1)) > 0x80000000u);
}

// Of a value that is not 0.
static int32_t float_leading_zeros(uint32_t value) {
#if defined(__ARM_FEATURE_CLZ) && defined(__GNUC__)
  return __builtin_clz(value);
#else
  int32_t zeros = 0;
  for (; !(value >> 28); value <<= 4) zeros += 4;
  for (; !(value >> 31); value <<= 1) ++zeros;
  return zeros;
#endif
}

// float32(sum) * scale, for a finite scale.
static uint32_t float_product(int32_t sum, uint32_t scale) {
  const uint32_t sign = ((uint32_t)sum ^ scale) & 0x80000000u;
  uint32_t a = sum < 0 ? 0u - (uint32_t)sum : (uint32_t)sum, b = scale & 0x7fffff;
  int32_t exponent = (int32_t)(scale >> 23 & 255), shift = 6;
  if (exponent) {
    b |= 0x800000;
  } else if (b) {
    for (exponent = 1; !(b >> 23); b <<= 1) --exponent;
  }
  if (!a || !b) return sign;
  const int32_t zeros = float_leading_zeros(a);
  a = shift_to_even(a << zeros, 8);
  exponent += 32 - zeros;
  // The top 30 bits of a * b, the last of which says whether any below it was set.
  const uint32_t low = (a & 4095) * (b & 4095);
  const uint32_t middle = (a >> 12) * (b & 4095) + (a & 4095) * (b >> 12) + (low >> 12);
  uint32_t product = (((a >> 12) * (b >> 12) << 6) + (middle >> 6)) | ((middle << 26 | low << 20) != 0);
  if (!(product >> 29)) product <<= 1, --exponent;
  if (exponent > 254) return sign | 0x7f800000;
  // The product is no less than the scale, so a subnormal one loses 23 more bits at most.
  if (exponent < 1) shift += 1 - exponent, exponent = 1;
  return sign | (((uint32_t)(exponent - 1) << 23) + shift_to_even(product, shift));
}

// The nearest integer, half to even, but no further from 0 than 512.
static int32_t float_rounded(uint32_t bits) {
  const int32_t exponent = (int32_t)(bits >> 23 & 255);
  if (exponent < 126) return 0;
  const int32_t size = exponent > 135 ? 512 : (int32_t)shift_to_even((bits & 0x7fffff) | 0x800000, 150 - exponent);
  return bits >> 31 ? -size : size;
}

#endif
