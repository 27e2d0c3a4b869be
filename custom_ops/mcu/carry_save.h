// Adders that work on each of a word's 32 bit positions apart.
#ifndef MAMDEPLOY_CARRY_SAVE_H
#define MAMDEPLOY_CARRY_SAVE_H

#include <stdint.h>

#include "inlining.h"

// Two bits of one weight, as the first and their XOR. In this form, a full adder takes four operations and not five.
struct bit_pair {
  uint32_t first, differ;
};

MAMDEPLOY_INLINED struct bit_pair bit_pair_of(uint32_t first, uint32_t differ) {
  struct bit_pair pair;
  pair.first = first, pair.differ = differ;
  return pair;
}

// Adds two bits to `*sum`, and gives the carry.
MAMDEPLOY_INLINED uint32_t add_pair(uint32_t* sum, struct bit_pair a) {
  const uint32_t mixed = (a.first ^ *sum) | a.differ;
  *sum ^= a.differ;
  return mixed ^ *sum;
}

// Adds four bits to `*sum`, and gives both carries.
MAMDEPLOY_INLINED struct bit_pair add_pairs(uint32_t* sum, struct bit_pair a, struct bit_pair b) {
  const uint32_t mixed = (a.first ^ *sum) | a.differ, middle = *sum ^ a.differ;
  *sum = middle ^ b.differ;
  return bit_pair_of(mixed ^ middle, mixed ^ ((b.first ^ middle) & ~b.differ));
}

#endif
