// The last step of every int8 layer. A kernel holds a `struct requantize`, which writers/c/requantization.py fills,
// gathers the sums `accumulator + bias` of some neighbouring neurons, and calls
//
//     requantize(&p->output, sums, first, count, y);
//
// That turns sums[i] into y[first + i], for i < count and count >= 1. `y` is uint8, float32 or int32, and
// `output.y_bytes` is the size of an element. A call costs about as much as three neurons, so pass 16 or more.
// The bits are those of `float32(sum) * scale` in IEEE arithmetic. Only a float32 `y` uses an FPU, if there is one.
#ifndef MAMDEPLOY_REQUANTIZE_H
#define MAMDEPLOY_REQUANTIZE_H

#include "cores.h"
#include "float_bits.h"
#include "float_product.h"
#include "requantize_fours.h"

struct requantize {
  // For uint8, one of these two. The first is scale * 2^16, exactly.
  const uint16_t* short_multipliers;
  // scale * 2^(46 - shift), rounded so that its low 5 bits are the shift.
  const int32_t* long_multipliers;
  // The bits of the float32 scales; null for int32 and beside short multipliers.
  const uint32_t* scales;
  uint8_t y_bytes, y_zero, relu;
  // Whether a long multiplier's shift can overflow a sum.
  uint8_t can_overflow;
};

// A long multiplier gives the product with so many bits of fraction, and an error below so many of the last.
#define REQUANTIZE_FRACTION 14
#define REQUANTIZE_DOUBT 16

static inline uint8_t saturate_byte(int32_t value) {
#if defined(__ARM_FEATURE_SAT)
  return (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
#else
  return (uint8_t)(value >> 8 ? ~value >> 31 : value);
#endif
}

// a * b / 2^32, less up to 3.
static inline int32_t high_product(int32_t a, int32_t b) {
#if defined(__ARM_ARCH_ISA_THUMB) && __ARM_ARCH_ISA_THUMB == 1
  return (a >> 16) * (b >> 16) + ((a >> 16) * (b & 0xffff) >> 16) + ((a & 0xffff) * (b >> 16) >> 16);
#else
  return (int32_t)((int64_t)a * b >> 32);
#endif
}

// Below 256 the product has 24 bits at most, so float32 would not have rounded it.
static inline void requantize_short(const struct requantize* q, const int32_t* sums, uint32_t first, uint32_t count,
                                    uint8_t* y) {
  const uint16_t* multipliers = q->short_multipliers + first;
  const int32_t offset = ((int32_t)q->y_zero << 16) + 0x7fff;
  uint32_t i = 0;
#if defined(CORE_DSP)
  if (count >= 4) i = count - short_fours(sums, multipliers, y, count, offset);
#endif
  UNROLLED(1) for (; i < count; ++i) {
    const int32_t product = sums[i] * multipliers[i];
    y[i] = saturate_byte((product + offset + (product >> 16 & 1)) >> 16);
  }
}

// An estimate settles the rounding, but for the one product in 512 that is close to a tie.
static inline void requantize_long(const struct requantize* q, const int32_t* sums, uint32_t first, uint32_t count,
                                   uint8_t* y) {
  const int32_t* multipliers = q->long_multipliers + first;
  const int32_t offset = ((2 * (int32_t)q->y_zero + 1) << (REQUANTIZE_FRACTION - 1)) + REQUANTIZE_DOUBT;
  UNROLLED(1) for (uint32_t i = 0; i < count; ++i) {
#if defined(CORE_DSP)
    if (count - i >= 4 && !q->can_overflow) i = count - long_fours(sums + i, multipliers + i, y + i, count - i, offset);
    if (i == count) break;
#endif
    const int32_t sum = sums[i], shift = multipliers[i] & 31, shifted = (int32_t)((uint32_t)sum << shift);
    const int32_t estimate = high_product(shifted, multipliers[i]) + offset;
    const int is_sure = estimate & ((1 << REQUANTIZE_FRACTION) - 2 * REQUANTIZE_DOUBT) && shifted >> shift == sum;
    y[i] = saturate_byte(is_sure ? estimate >> REQUANTIZE_FRACTION
                                 : float_rounded(float_product(sum, q->scales[first + i])) + q->y_zero);
  }
}

static inline uint32_t product_bits(int32_t sum, uint32_t scale) {
#if defined(CORE_FPU)
  return to_bits((float)sum * from_bits(scale));
#else
  return float_product(sum, scale);
#endif
}

static void requantize(const struct requantize* q, const int32_t* sums, uint32_t first, uint32_t count, void* y) {
  if (q->y_bytes == 1) {
    uint8_t* bytes = (uint8_t*)y + first;
    const uint8_t low = q->relu ? q->y_zero : 0;
    if (q->short_multipliers) {
      requantize_short(q, sums, first, count, bytes);
    } else {
      requantize_long(q, sums, first, count, bytes);
    }
    // After a ReLU the zero point is nearly always 0, where saturation has done this.
    if (low) {
      UNROLLED(1) for (uint32_t i = 0; i < count; ++i) bytes[i] = bytes[i] < low ? low : bytes[i];
    }
    return;
  }
  MAMDEPLOY_ROLLED for (uint32_t i = 0; i < count; ++i) {
    const int32_t result = q->scales ? (int32_t)product_bits(sums[i], q->scales[first + i]) : sums[i];
    const int32_t kept = q->relu && result < 0 ? 0 : result;
    if (q->scales) {
      ((float*)y)[first + i] = from_bits((uint32_t)kept);
    } else {
      ((int32_t*)y)[first + i] = kept;
    }
  }
}

#endif
