// Adds listed words of weights to counters that are sliced into planes of bits: a block of 32 neurons at a time, or
// with Helium four blocks.
#ifndef MAMDEPLOY_BINARY_COUNTERS_H
#define MAMDEPLOY_BINARY_COUNTERS_H

#include <stdint.h>

#include "carry_save.h"

// `apart` has each lane's distance from the first, in words.
#if defined(__ARM_FEATURE_MVE)
#include <arm_mve.h>

#define SLICE_LANES 4
typedef uint32x4_t slice;

// Spare lanes repeat the last block.
MAMDEPLOY_INLINED slice slice_spread(uint32_t blocks, uint32_t stride) {
  return vmulq_n_u32(vminq_u32(vidupq_n_u32(0, 1), vdupq_n_u32(blocks - 1)), stride);
}
MAMDEPLOY_INLINED slice slice_load(const uint32_t* at, slice apart) {
  return vldrwq_gather_shifted_offset_u32(at, apart);
}
MAMDEPLOY_INLINED void slice_store(uint32_t* at, slice apart, slice bits) {
  vstrwq_scatter_shifted_offset_u32(at, apart, bits);
}
MAMDEPLOY_INLINED uint32_t slice_any(slice bits) { return vmaxvq_u32(0, bits); }
#else
#define SLICE_LANES 1
typedef uint32_t slice;

MAMDEPLOY_INLINED slice slice_spread(uint32_t blocks, uint32_t stride) { return (void)blocks, (void)stride, 0; }
MAMDEPLOY_INLINED slice slice_load(const uint32_t* at, slice apart) { return at[apart]; }
MAMDEPLOY_INLINED void slice_store(uint32_t* at, slice apart, slice bits) { at[apart] = bits; }
MAMDEPLOY_INLINED uint32_t slice_any(slice bits) { return bits; }
#endif

CARRY_SAVE(slice, slice)

// The list has offsets in bytes.
MAMDEPLOY_INLINED struct slice_pair slice_two(const char* weights, slice apart, const uint16_t* list) {
  const slice first = slice_load((const uint32_t*)(const void*)(weights + list[0]), apart);
  return slice_pair_of(first, first ^ slice_load((const uint32_t*)(const void*)(weights + list[1]), apart));
}

MAMDEPLOY_INLINED struct slice_pair slice_four(slice* ones, const char* weights, slice apart, const uint16_t* list) {
  return slice_add_pairs(ones, slice_two(weights, apart, list), slice_two(weights, apart, list + 2));
}

MAMDEPLOY_INLINED struct slice_pair slice_eight(slice* ones, slice* twos, const char* weights, slice apart,
                                                const uint16_t* list) {
  const struct slice_pair a = slice_four(ones, weights, apart, list);
  return slice_add_pairs(twos, a, slice_four(ones, weights, apart, list + 4));
}

struct slice_list {
  // A multiple of 16 long.
  const uint16_t *first, *end;
  // The words of weights, and the planes, in a block.
  uint32_t words, planes;
};

// `blocks` are left from these weights and planes on. No counter may overflow.
MAMDEPLOY_APART void slice_add(const struct slice_list* listed, const char* weights, uint32_t* planes,
                               uint32_t blocks) {
  const slice weights_apart = slice_spread(blocks, listed->words), apart = slice_spread(blocks, listed->planes);
  const uint16_t *list = listed->first, *end = listed->end;
  slice ones = slice_load(planes, apart), twos = slice_load(planes + 1, apart);
  MAMDEPLOY_ROLLED
  do {
    const struct slice_pair a = slice_eight(&ones, &twos, weights, weights_apart, list);
    const struct slice_pair b = slice_eight(&ones, &twos, weights, weights_apart, list + 8);
    slice fours = slice_load(planes + 2, apart), eights = slice_load(planes + 3, apart);
    slice carry = slice_add_pair(&eights, slice_add_pairs(&fours, a, b));
    slice_store(planes + 2, apart, fours), slice_store(planes + 3, apart, eights);
    MAMDEPLOY_ROLLED
    for (uint32_t* plane = planes + 4; slice_any(carry); ++plane) {
      const slice before = slice_load(plane, apart);
      slice_store(plane, apart, before ^ carry);
      carry &= before;
    }
    list += 16;
  } while (list != end);
  slice_store(planes, apart, ones), slice_store(planes + 1, apart, twos);
}

#endif
