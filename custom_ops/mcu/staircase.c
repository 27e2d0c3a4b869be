// Each int16 of [outer, channels, inner] to a byte: how many of its channel's 255 rising bounds it reaches.
#include <stdint.h>

#include "inlining.h"

struct staircase {
  uint32_t outer, channels, inner;
  // [channels, 255]. A bound that nothing reaches is 32768.
  const int32_t* bounds;
  // 128 to make the result an int8.
  uint8_t flip;
};

static void staircase(const struct staircase* p, const int16_t* x, uint8_t* y, void* scratch) {
  (void)scratch;
  UNROLLED(1) for (uint32_t outer = 0; outer < p->outer; ++outer) {
    UNROLLED(1) for (uint32_t channel = 0; channel < p->channels; ++channel) {
      const int32_t* bounds = p->bounds + 255 * channel;
      UNROLLED(1) for (uint32_t left = p->inner; left; --left) {
        const int32_t value = *x++, *next = bounds;
        UNROLLED(8) for (uint32_t half = 128; half; half /= 2) next += value >= next[half - 1] ? half : 0;
        *y++ = (uint8_t)((next - bounds) ^ p->flip);
      }
    }
  }
}
