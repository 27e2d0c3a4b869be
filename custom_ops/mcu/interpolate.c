// A curve through knots that lie 2^spacing apart from `start` on, and flat beyond them.
#include <stdint.h>

#include "inlining.h"

struct interpolate {
  uint32_t size;
  int32_t start;
  // The knots' values have `fraction` more bits than the result.
  uint32_t spacing, fraction, intervals;
  const int32_t* knots;
};

static void interpolate(const struct interpolate* p, const int32_t* x, int32_t* y, void* scratch) {
  (void)scratch;
  UNROLLED(1) for (const int32_t* end = x + p->size; x != end; ++x) {
    const uint32_t offset = *x < p->start ? 0 : (uint32_t)*x - (uint32_t)p->start, at = offset >> p->spacing;
    int32_t value = p->knots[at < p->intervals ? at : p->intervals];
    if (at < p->intervals) {
      value += (int32_t)((int64_t)(p->knots[at + 1] - value) * (offset - (at << p->spacing)) >> p->spacing);
    }
    *y++ = (value + (1 << p->fraction >> 1)) >> p->fraction;
  }
}
