// Binary layers on signs, with 32 neurons in each word and their counters sliced into planes of bits.
//
// With S the sum of a neuron's weights, `acc = 2 * sum(w where x is +1) - S = S - 2 * sum(w where x is -1)`. So only
// the inputs of the rarer sign are listed, and their weights need no XOR. If those `n` inputs have `B` weights of +1,
// their sum is `2 * B - n`.
#ifndef MAMDEPLOY_BINARY_SLICES_H
#define MAMDEPLOY_BINARY_SLICES_H

#include <stdint.h>

#include "binary_counters.h"
#include "binary_patch.h"

// The list of inputs is added up once it has so many. It has room for 48 more.
#define SLICED_LIST 208

// Its scratch holds the counters `[blocks][planes]`, the patch's words, and the list of offsets of weights, in bytes.
struct binary_slices {
  // [blocks][length + 1]. The last word is 0, and fills up the list.
  const uint32_t* weights;
  // Padding of 0 is read as -1, which the constants of a pixel's class make up for. Its class is the sum of these.
  const uint16_t *row_classes, *column_classes;
  uint32_t length, neurons, blocks, planes, words;
};

struct sliced_pixel {
  // `invert` is all ones if the inputs of -1 are listed, else 0.
  uint32_t kind, listed, invert;
};

MAMDEPLOY_INLINED uint16_t* sliced_list_word(uint16_t* list, uint32_t bits, uint32_t offset) {
#if defined(__ARM_FEATURE_CLZ) && defined(__GNUC__)
  MAMDEPLOY_ROLLED
  for (; bits; bits &= bits - 1) *list++ = (uint16_t)(offset + 4 * (uint32_t)__builtin_ctz(bits));
#else
  MAMDEPLOY_ROLLED
  for (; bits; bits >>= 4, offset += 16) {
    if (bits & 1) *list++ = (uint16_t)offset;
    if (bits & 2) *list++ = (uint16_t)(offset + 4);
    if (bits & 4) *list++ = (uint16_t)(offset + 8);
    if (bits & 8) *list++ = (uint16_t)(offset + 12);
  }
#endif
  return list;
}

// Gathers a patch, and leaves ones in it where the inputs are to be listed.
MAMDEPLOY_INLINED struct sliced_pixel sliced_gather(const struct binary_slices* p, const struct sign_source* source,
                                                    const struct binary_place* place, uint32_t* counters) {
  uint32_t* patch = counters + p->blocks * p->planes;
  const uint32_t length = p->length, words = p->words;
  struct sliced_pixel pixel;
  pixel.kind = p->row_classes ? (uint32_t)p->row_classes[place->row] + p->column_classes[place->column] : 0;
  pixel.listed = pixel.invert = 0;
  source->gather(source, place, 0, source->pad_value, patch);
  MAMDEPLOY_ROLLED
  for (uint32_t i = 0; i < words; ++i) pixel.listed += sum_of_bytes(ones_by_byte(patch[i]));
  if (2 * pixel.listed > length) {
    pixel.listed = length - pixel.listed, pixel.invert = 0xffffffffu;
    MAMDEPLOY_ROLLED
    for (uint32_t i = 0; i < words; ++i) patch[i] = ~patch[i];
    patch[words - 1] = low_bits(patch[words - 1], (length - 1) % 32 + 1);
  }
  return pixel;
}

// Adds `2 * B` to each counter.
MAMDEPLOY_APART void sliced_count(const struct binary_slices* p, uint32_t* counters) {
  const uint32_t length = p->length, *word = counters + p->blocks * p->planes, *last = word + p->words;
  uint16_t* const list = (uint16_t*)(counters + p->blocks * p->planes + p->words);
  for (uint32_t offset = 0; word != last;) {
    uint16_t* end = list;
    MAMDEPLOY_ROLLED
    do {
      end = sliced_list_word(end, *word++, offset), offset += 128;
    } while (word != last && end - list < SLICED_LIST);
    if (end == list) break;
    MAMDEPLOY_ROLLED
    for (uint32_t spare = (uint32_t)(list - end) & 15; spare; --spare) *end++ = (uint16_t)(4 * length);
    const struct slice_list listed = {list, end, length + 1, p->planes};
    MAMDEPLOY_ROLLED
    for (uint32_t block = 0; block < p->blocks; block += SLICE_LANES) {
      const char* weights = (const char*)(p->weights + block * (length + 1));
      slice_add(&listed, weights, counters + block * p->planes + 1, p->blocks - block);
    }
  }
}

#endif
