// Each byte of [outer, channels, inner] through its channel's table.
#include <stdint.h>

#include "inlining.h"

struct lookup_bytes {
  uint32_t outer, channels, inner;
  // [channels, 256], by the byte's bits.
  const uint8_t* tables;
};

static void lookup_bytes(const struct lookup_bytes* p, const uint8_t* x, uint8_t* y, void* scratch) {
  const uint8_t *const first = p->tables, *const last = first + 256 * p->channels;
  const uint32_t inner = p->inner;
  (void)scratch;
  UNROLLED(1) for (uint32_t outer = p->outer; outer; --outer) {
    if (inner == 1) {
      UNROLLED(1)
      for (const uint8_t* table = first; table != last; table += 256) *y++ = table[*x++];
    } else {
      UNROLLED(1) for (const uint8_t* table = first; table != last; table += 256) {
        UNROLLED(4)
        for (uint32_t left = inner; left; --left) *y++ = table[*x++];
      }
    }
  }
}
