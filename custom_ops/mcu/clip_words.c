#include <stdint.h>

#include "inlining.h"

struct clip_words {
  uint32_t size;
  int32_t low, high;
};

static void clip_words(const struct clip_words* p, const int32_t* x, int32_t* y, void* scratch) {
  const int32_t low = p->low, high = p->high;
  (void)scratch;
  UNROLLED(1)
  for (const int32_t* end = x + p->size; x != end; ++x) *y++ = *x < low ? low : *x > high ? high : *x;
}
