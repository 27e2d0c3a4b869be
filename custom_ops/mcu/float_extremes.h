// A float32 MAM neuron's running maximum and minimum. Helium would flush subnormal products, so it is not used.
#ifndef MAMDEPLOY_FLOAT_EXTREMES_H
#define MAMDEPLOY_FLOAT_EXTREMES_H

#include <stdint.h>

#include "float_layer.h"
#include "float_rank.h"

struct float_starts {
  // The ranks of the maximum's and the minimum's start, in pairs `step` apart: 0 where all neurons share one.
  const int32_t* ranks;
  uint32_t step;
};

struct float_extremes {
  int32_t high, low;
  // With an FPU: how many ranks from `low` on cannot win.
  uint32_t losers;
  // Without: for a positive and a negative product, the least `|w| + |x|`, in bit patterns, that could win.
  uint32_t least[2];
};

#if FLOAT_LAYER_SOFT
// Bit patterns are nearly logarithms: that of a normal product is at most `|w| + |x|`, less that of 1, plus 0.172 of
// an octave. So an integer addition rules out most products, and only the rest are multiplied.
MAMDEPLOY_INLINED uint32_t least_to_beat(int32_t size) {
  return size < 0x1000000 ? 0 : (uint32_t)size + 0x3f800000 - 0x180000;
}

MAMDEPLOY_INLINED void extremes_bound(struct float_extremes* e) {
  const int has_zero = e->high >= -1 && e->low <= 0;
  e->least[0] = has_zero ? least_to_beat(e->high) : 0;
  e->least[1] = has_zero ? least_to_beat(~e->low) : 0;
}

MAMDEPLOY_APART void extremes_multiply(struct float_extremes* e, float weight, float input) {
  const int32_t rank = to_bits(input) << 1 && to_bits(weight) << 1 ? ranked(weight * input) : 0;
  if (rank <= e->high && rank >= e->low) return;
  if (rank > e->high) e->high = rank;
  if (rank < e->low) e->low = rank;
  extremes_bound(e);
}

MAMDEPLOY_INLINED void extremes_compete(struct float_extremes* e, float weight, float input) {
  const uint32_t w = to_bits(weight), x = to_bits(input);
  if ((w & 0x7fffffff) + (x & 0x7fffffff) >= e->least[(w ^ x) >> 31]) extremes_multiply(e, weight, input);
}
#else
MAMDEPLOY_INLINED void extremes_bound(struct float_extremes* e) {
  e->losers = e->high < e->low ? 0 : (uint32_t)e->high - (uint32_t)e->low + 1;
}

MAMDEPLOY_INLINED void extremes_compete(struct float_extremes* e, float weight, float input) {
  const int32_t rank = ranked(weight * input);
  if (MAMDEPLOY_LIKELY((uint32_t)rank - (uint32_t)e->low < e->losers)) return;
  if (rank > e->high) e->high = rank;
  if (rank < e->low) e->low = rank;
  extremes_bound(e);
}
#endif

MAMDEPLOY_INLINED void extremes_start(struct float_extremes* e, const struct float_starts* starts, uint32_t neuron) {
  e->high = starts->ranks[neuron * starts->step], e->low = starts->ranks[neuron * starts->step + 1];
  extremes_bound(e);
}

// The paths differ in the signs of their zeros, so a maximum of -0 becomes 0.
MAMDEPLOY_INLINED float extremes_sum(const struct float_extremes* e) {
  return unranked(e->high == -1 ? 0 : e->high) + unranked(e->low);
}

#endif
