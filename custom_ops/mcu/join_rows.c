// Each row of y is a row of x and then one of the other.
#include "aliased_word.h"

struct join_rows {
  uint32_t rows, x_bytes, other_bytes;
};

static void join_rows(const struct join_rows* p, const void* x, const void* other, void* y, void* scratch) {
  const int words = (p->x_bytes | p->other_bytes) % 4 == 0;
  uint8_t* to = (uint8_t*)y;
  (void)scratch;
  for (uint32_t part = 0; part < 2 * p->rows; ++part) {
    const uint32_t bytes = part % 2 ? p->other_bytes : p->x_bytes;
    const uint8_t *from = (const uint8_t*)(part % 2 ? other : x) + part / 2 * bytes, *end = from + bytes;
    if (words) {
      for (; from != end; from += 4, to += 4) *(aliased_word*)(void*)to = *(const aliased_word*)(const void*)from;
    } else {
      while (from != end) *to++ = *from++;
    }
  }
}
