// A dense int8 MAM layer, 8 neurons at a time. Products fit 16 bits, so Arm's DSP extension gets two from a multiply
// and Helium eight. The other paths skip inputs of 0.
#include <stdint.h>

#include "aliased_word.h"
#include "inlining.h"
#include "requantize.h"

#if defined(__ARM_FEATURE_MVE)
#include <arm_mve.h>
#elif defined(__ARM_FEATURE_SIMD32)
#include <arm_acle.h>
#define MAM_INT8_PAIRS
#endif

#define MAM_INT8_TILE 8

struct mam_int8 {
  // [tile][input][8], and the last tile is filled up.
  const int8_t* weights;
  // For each tile, 8 starts of the maximum and 8 of the minimum. They are `start_step` apart: 0 where tiles share them.
  const int16_t* starts;
  const int32_t* bias;
  uint32_t rows, inputs, neurons, start_step;
  int32_t x_zero;
  struct requantize output;
};

// Each path lets a tile's products compete in `extremes`, which is laid out as its starts. It may leave out zeros.
#if defined(__ARM_FEATURE_MVE)
MAMDEPLOY_APART void mam_int8_tile(const struct mam_int8* p, const int8_t* weights, const uint8_t* x,
                                   int16_t* extremes) {
  int16x8_t high = vldrhq_s16(extremes), low = vldrhq_s16(extremes + MAM_INT8_TILE);
  const int32_t x_zero = p->x_zero;
  for (uint32_t left = p->inputs; left; --left, weights += MAM_INT8_TILE) {
    const int16x8_t products = vmulq_n_s16(vldrbq_s16(weights), (int16_t)(*x++ - x_zero));
    high = vmaxq_s16(high, products), low = vminq_s16(low, products);
  }
  vstrhq_s16(extremes, high), vstrhq_s16(extremes + MAM_INT8_TILE, low);
}
#elif defined(MAM_INT8_PAIRS)
// Two 16-bit lanes, each raised by 2^15 so that neither borrows from the other.
MAMDEPLOY_INLINED uint32_t mam_pair(const int16_t* lanes) {
  return (uint32_t)(lanes[0] + 0x8000) | (uint32_t)(lanes[2] + 0x8000) << 16;
}

MAMDEPLOY_INLINED void mam_unpair(uint32_t pair, int16_t* lanes) {
  lanes[0] = (int16_t)((int32_t)(pair & 0xffff) - 0x8000), lanes[2] = (int16_t)((int32_t)(pair >> 16) - 0x8000);
}

MAMDEPLOY_APART void mam_int8_half(const struct mam_int8* p, const int8_t* weights, const uint8_t* x, int16_t* highs) {
  int16_t* lows = highs + MAM_INT8_TILE;
  uint32_t even_high = mam_pair(highs), odd_high = mam_pair(highs + 1);
  uint32_t even_low = mam_pair(lows), odd_low = mam_pair(lows + 1);
  const uint32_t x_zero = (uint32_t)p->x_zero;
  MAMDEPLOY_ROLLED
  for (uint32_t i = p->inputs; i--;) {
    const uint32_t input = x[i] - x_zero;
    if (!input) continue;
    // Each weight is raised by 128 too, which the offset takes back.
    const uint32_t four = ((const aliased_word*)(const void*)weights)[2 * i] ^ 0x80808080u;
    const uint32_t offset = 0x80008000u - input * 0x00800080u;
    const uint32_t even = (four & 0x00ff00ff) * input + offset, odd = (four >> 8 & 0x00ff00ff) * input + offset;
    even_high += __uqsub16(even, even_high), even_low -= __uqsub16(even_low, even);
    odd_high += __uqsub16(odd, odd_high), odd_low -= __uqsub16(odd_low, odd);
  }
  mam_unpair(even_high, highs), mam_unpair(odd_high, highs + 1);
  mam_unpair(even_low, lows), mam_unpair(odd_low, lows + 1);
}

static void mam_int8_tile(const struct mam_int8* p, const int8_t* weights, const uint8_t* x, int16_t* extremes) {
  mam_int8_half(p, weights, x, extremes);
  mam_int8_half(p, weights + 4, x, extremes + 4);
}
#else
MAMDEPLOY_INLINED void mam_int8_compete(int32_t product, volatile int32_t* high) {
  if (product > high[0]) high[0] = product;
  if (product < high[MAM_INT8_TILE]) high[MAM_INT8_TILE] = product;
}

MAMDEPLOY_APART void mam_int8_tile(const struct mam_int8* p, const int8_t* weights, const uint8_t* x,
                                   int16_t* extremes) {
  const int32_t x_zero = p->x_zero;
  // Volatile, so that it is written only when a product wins.
  volatile int32_t wide[2 * MAM_INT8_TILE];
  MAMDEPLOY_ROLLED
  for (uint32_t i = 0; i < 2 * MAM_INT8_TILE; ++i) wide[i] = extremes[i];
  MAMDEPLOY_ROLLED
  for (uint32_t left = p->inputs; left; --left, weights += MAM_INT8_TILE) {
    const int32_t input = *x++ - x_zero;
    if (!input) continue;
    mam_int8_compete(input * weights[0], wide), mam_int8_compete(input * weights[1], wide + 1);
    mam_int8_compete(input * weights[2], wide + 2), mam_int8_compete(input * weights[3], wide + 3);
    mam_int8_compete(input * weights[4], wide + 4), mam_int8_compete(input * weights[5], wide + 5);
    mam_int8_compete(input * weights[6], wide + 6), mam_int8_compete(input * weights[7], wide + 7);
  }
  MAMDEPLOY_ROLLED
  for (uint32_t i = 0; i < 2 * MAM_INT8_TILE; ++i) extremes[i] = (int16_t)wide[i];
}
#endif

static void mam_int8(const struct mam_int8* p, const uint8_t* x, void* y, void* scratch) {
  (void)scratch;
  for (uint32_t row = 0; row < p->rows; ++row, x += p->inputs, y = (char*)y + p->neurons * p->output.y_bytes) {
    uint32_t before_zero = 0;
    MAMDEPLOY_ROLLED
    while (before_zero < p->inputs && x[before_zero] != p->x_zero) ++before_zero;
    const int zero_competes = before_zero < p->inputs;
    const int16_t* starts = p->starts;
    for (uint32_t first = 0; first < p->neurons; first += MAM_INT8_TILE, starts += p->start_step) {
      const uint32_t count = p->neurons - first < MAM_INT8_TILE ? p->neurons - first : MAM_INT8_TILE;
      int16_t extremes[2 * MAM_INT8_TILE], *lows = extremes + MAM_INT8_TILE;
      int32_t sums[MAM_INT8_TILE];
      MAMDEPLOY_ROLLED
      for (uint32_t i = 0; i < MAM_INT8_TILE; ++i) {
        extremes[i] = zero_competes && starts[i] < 0 ? 0 : starts[i];
        lows[i] = zero_competes && starts[MAM_INT8_TILE + i] > 0 ? 0 : starts[MAM_INT8_TILE + i];
      }
      mam_int8_tile(p, p->weights + first * p->inputs, x, extremes);
      MAMDEPLOY_ROLLED
      for (uint32_t i = 0; i < count; ++i) sums[i] = p->bias[first + i] + (extremes[i] + lows[i]);
      requantize(&p->output, sums, first, count, y);
    }
  }
}
