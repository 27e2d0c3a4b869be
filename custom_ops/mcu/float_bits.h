// Comparisons of floats by their bits, which need neither an FPU nor a library.
#ifndef MAMDEPLOY_FLOAT_BITS_H
#define MAMDEPLOY_FLOAT_BITS_H

#include <stdint.h>

#define SIGN_OF_FLOAT 0x80000000u
#define BITS_OF_INFINITY 0x7f800000u

union float_or_bits {
  float real;
  uint32_t bits;
};

static inline uint32_t to_bits(float value) {
  union float_or_bits both;
  both.real = value;
  return both.bits;
}

static inline float from_bits(uint32_t bits) {
  union float_or_bits both;
  both.bits = bits;
  return both.real;
}

static inline uint32_t magnitude_bits(float value) { return to_bits(value) & ~SIGN_OF_FLOAT; }

static inline int not_a_number(float value) { return magnitude_bits(value) > BITS_OF_INFINITY; }

// In the order of the numbers, with both zeros equal.
static inline int32_t rank_of_float(float value) {
  const int32_t magnitude = (int32_t)magnitude_bits(value);
  return to_bits(value) >> 31 ? -magnitude : magnitude;
}

// From the smallest subnormal to infinity, so neither -0 nor NaN.
static inline int below_zero(float value) { return to_bits(value) - (SIGN_OF_FLOAT + 1) < BITS_OF_INFINITY; }

// The larger for a direction of 1 and the smaller for -1, or NaN if either is.
static inline float extreme_of(float a, float b, int32_t direction) {
  return not_a_number(a) || (!not_a_number(b) && rank_of_float(a) * direction >= rank_of_float(b) * direction) ? a : b;
}

#endif
