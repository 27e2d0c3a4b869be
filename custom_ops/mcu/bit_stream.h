// Signs as a stream of bits in 32-bit words, least significant first and 1 for +1.
#ifndef MAMDEPLOY_BIT_STREAM_H
#define MAMDEPLOY_BIT_STREAM_H

#include <stdint.h>

#include "inlining.h"

// Every `count` of bits in one word is from 1 to 32.
MAMDEPLOY_INLINED uint32_t low_bits(uint32_t bits, uint32_t count) { return bits & 0xffffffffu >> (32 - count); }

MAMDEPLOY_INLINED uint32_t at_most_a_word(uint32_t count) { return count < 32 ? count : 32; }

MAMDEPLOY_INLINED uint32_t read_bits(const uint32_t* stream, uint32_t position, uint32_t count) {
  const uint32_t *word = stream + position / 32, shift = position % 32;
  return low_bits(word[0] >> shift | (shift + count > 32 ? word[1] << (32 - shift) : 0), count);
}

// Appends to a stream that is written in order. It leaves the last word's spare bits 0, as those of `bits` must be.
MAMDEPLOY_INLINED void append_bits(uint32_t* stream, uint32_t position, uint32_t bits, uint32_t count) {
  uint32_t* word = stream + position / 32;
  const uint32_t shift = position % 32;
  word[0] = shift ? word[0] | bits << shift : bits;
  if (shift + count > 32) word[1] = bits >> (32 - shift);
}

// The number of ones in each byte.
MAMDEPLOY_INLINED uint32_t ones_by_byte(uint32_t bits) {
  bits -= bits >> 1 & 0x55555555;
  bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
  return (bits + (bits >> 4)) & 0x0f0f0f0f;
}

// The sum must be under 256.
MAMDEPLOY_INLINED uint32_t sum_of_bytes(uint32_t bytes) { return bytes * 0x01010101 >> 24; }

#endif
