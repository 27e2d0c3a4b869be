// Adders that work on each bit position of a word, or of a vector, apart.
#ifndef MAMDEPLOY_CARRY_SAVE_H
#define MAMDEPLOY_CARRY_SAVE_H

#include "inlining.h"

// Defines, on the type T:
// - `struct NAME_pair`: two bits of one weight, as the first and their XOR. A full adder then takes four operations.
// - `NAME_add_pair`, which adds two bits to `*sum` and gives the carry.
// - `NAME_add_pairs`, which adds four and gives both carries.
#define CARRY_SAVE(NAME, T)                                                                                   \
  struct NAME##_pair {                                                                                        \
    T first, differ;                                                                                          \
  };                                                                                                          \
  MAMDEPLOY_INLINED struct NAME##_pair NAME##_pair_of(T first, T differ) {                                    \
    struct NAME##_pair pair;                                                                                  \
    pair.first = first, pair.differ = differ;                                                                 \
    return pair;                                                                                              \
  }                                                                                                           \
  MAMDEPLOY_INLINED T NAME##_add_pair(T* sum, struct NAME##_pair a) {                                         \
    const T mixed = (a.first ^ *sum) | a.differ;                                                              \
    *sum ^= a.differ;                                                                                         \
    return mixed ^ *sum;                                                                                      \
  }                                                                                                           \
  MAMDEPLOY_INLINED struct NAME##_pair NAME##_add_pairs(T* sum, struct NAME##_pair a, struct NAME##_pair b) { \
    const T mixed = (a.first ^ *sum) | a.differ, middle = *sum ^ a.differ;                                    \
    *sum = middle ^ b.differ;                                                                                 \
    return NAME##_pair_of(mixed ^ middle, mixed ^ ((b.first ^ middle) & ~b.differ));                          \
  }

#endif
