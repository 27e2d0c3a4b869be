// Packs comparisons into a stream of signs.
#ifndef MAMDEPLOY_SIGN_PACK_H
#define MAMDEPLOY_SIGN_PACK_H

#include <stdint.h>

#include "aliased_word.h"
#include "inlining.h"

// Writes `count` signs to `y`, which may overlap `x`. `IS_POSITIVE(value)` is 0 or 1, and `x` points to values of type
// T.
#define SIGN_PACK(T, x, count, y, IS_POSITIVE)                                  \
  for (const T *first = (const T*)(x), *end = first + (count); first != end;) { \
    const T *next = end - first > 32 ? first + 32 : end, *v = next;             \
    uint32_t bits = 0;                                                          \
    MAMDEPLOY_ROLLED                                                            \
    while ((v - first) & 3) --v, bits = 2 * bits + IS_POSITIVE(*v);             \
    MAMDEPLOY_ROLLED                                                            \
    while (v != first) {                                                        \
      v -= 4;                                                                   \
      bits = 2 * bits + IS_POSITIVE(v[3]), bits = 2 * bits + IS_POSITIVE(v[2]); \
      bits = 2 * bits + IS_POSITIVE(v[1]), bits = 2 * bits + IS_POSITIVE(v[0]); \
    }                                                                           \
    *(y)++ = bits, first = next;                                                \
  }

#endif
