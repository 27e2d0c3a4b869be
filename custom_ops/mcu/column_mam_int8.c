// An int8 MAM layer on sparse columns, which skips inputs of 0. The product 0 must compete in every neuron.
//
// Then only a positive product can win the maximum and only a negative one the minimum, so each weight needs one
// comparison. Each neuron has two slots in the scratch: its maximum, and its minimum negated.
#include <stdint.h>

#include "aliased_word.h"
#include "column_fours.h"
#include "inlining.h"
#include "requantize.h"

#if defined(__ARM_FEATURE_SIMD32)
#include <arm_acle.h>
#endif

struct column_mam_int8 {
  // For each tile of neurons, column by column: the weight's magnitude << 9, plus the slot for a positive input.
  const uint16_t* entries;
  // For each tile, inputs + 1 offsets into its entries.
  const uint16_t* bounds;
  // The starts of each pair of slots, below 2^15; or null for zeros.
  const uint32_t* starts;
  const int32_t* bias;
  uint32_t rows, inputs, neurons, tile, x_zero;
  struct requantize output;
};

// `flip` is 1 for a negative input, whose products change sides.
MAMDEPLOY_INLINED void column_scatter(const uint16_t* entry, const uint16_t* end, uint32_t size, uint32_t flip,
                                      uint16_t* slots) {
  MAMDEPLOY_ROLLED
  for (; entry != end; ++entry) {
    const uint32_t product = (uint32_t)(*entry >> 9) * size, slot = (*entry & 511u) ^ flip;
    if (product > slots[slot]) slots[slot] = (uint16_t)product;
  }
}

MAMDEPLOY_APART void column_mam_inputs(const uint16_t* entries, const uint16_t* bounds, const uint8_t* x,
                                       const uint8_t* end, uint16_t* slots, uint32_t x_zero) {
  MAMDEPLOY_ROLLED
  for (; x != end; ++x, ++bounds) {
    if (*x == x_zero) continue;
    if (*x > x_zero) {
      column_scatter(entries + bounds[0], entries + bounds[1], *x - x_zero, 0, slots);
    } else {
      column_scatter(entries + bounds[0], entries + bounds[1], x_zero - *x, 1, slots);
    }
  }
}

// Here and in the next, `count` neurons are rounded up to a multiple of 4, for which all arrays have room.
MAMDEPLOY_APART void column_mam_start(aliased_word* pairs, const uint32_t* starts, uint32_t count) {
  const aliased_word* end = pairs + count;
  if (starts) {
    MAMDEPLOY_ROLLED
    while (pairs < end) *pairs++ = *starts++;
  } else {
    MAMDEPLOY_ROLLED
    for (; pairs < end; pairs += 4) pairs[0] = pairs[1] = pairs[2] = pairs[3] = 0;
  }
}

MAMDEPLOY_INLINED uint32_t column_mam_sum(uint32_t pair, int32_t bias) {
#if defined(__ARM_FEATURE_SIMD32)
  return (uint32_t)__smlsd((int32_t)pair, 0x10001, bias);
#else
  return (uint32_t)bias + (pair & 0xffff) - (pair >> 16);
#endif
}

// Each pair of slots becomes its neuron's sum.
MAMDEPLOY_APART void column_mam_sums(aliased_word* pairs, const int32_t* bias, uint32_t count) {
  MAMDEPLOY_ROLLED
  for (const aliased_word* end = pairs + count; pairs < end; pairs += 4, bias += 4) {
    pairs[0] = column_mam_sum(pairs[0], bias[0]), pairs[1] = column_mam_sum(pairs[1], bias[1]);
    pairs[2] = column_mam_sum(pairs[2], bias[2]), pairs[3] = column_mam_sum(pairs[3], bias[3]);
  }
}

static void column_mam_int8(const struct column_mam_int8* p, const uint8_t* x, void* y, void* scratch) {
  uint16_t* slots = (uint16_t*)scratch;
  for (uint32_t row = 0; row < p->rows; ++row, x += p->inputs, y = (char*)y + p->neurons * p->output.y_bytes) {
    const uint16_t *entries = p->entries, *bounds = p->bounds;
    for (uint32_t first = 0; first < p->neurons; first += p->tile) {
      const uint32_t count = p->neurons - first < p->tile ? p->neurons - first : p->tile;
      column_mam_start((aliased_word*)scratch, p->starts ? p->starts + first : 0, count);
      uint32_t done = 0;
#if defined(CORE_DSP) || defined(CORE_THUMB1)
      if (!p->x_zero && p->inputs >= 4) done = p->inputs & ~3u, column_fours(entries, bounds, x, x + done, slots);
#endif
      column_mam_inputs(entries, bounds + done, x + done, x + p->inputs, slots, p->x_zero);
      column_mam_sums((aliased_word*)scratch, p->bias + first, count);
      requantize(&p->output, (const int32_t*)scratch, first, count, y);
      entries += bounds[p->inputs], bounds += p->inputs + 1;
    }
  }
}
