// The largest uint8 of each window.
#include "cores.h"
#include "sliding.h"

struct max_pool_uint8 {
  struct sliding window;
};

#if defined(CORE_DSP)
static inline void keep_larger_four(const uint8_t* a, const uint8_t* b, uint8_t* y) {
  const uint32_t first = word_at(a);
  uint32_t excess;
  __asm__("uqsub8 %0, %1, %2" : "=r"(excess) : "r"(word_at(b)), "r"(first));
  put_word(y, first + excess);
}
#endif

static inline void keep_larger(const uint8_t* a, const uint8_t* b, uint32_t count, uint8_t* y) {
#if defined(CORE_DSP)
  if (count >= 4) {
    // The last word may overlap the one before, which does no harm.
    const uint32_t last = count - 4;
    UNROLLED(1) for (uint32_t at = 0; at < last; at += 4) keep_larger_four(a + at, b + at, y + at);
    keep_larger_four(a + last, b + last, y + last);
    return;
  }
#endif
  UNROLLED(1) while (count--) y[count] = a[count] > b[count] ? a[count] : b[count];
}

static void max_pool_uint8(const struct max_pool_uint8* p, const uint8_t* x, uint8_t* y, void* scratch) {
  const struct sliding* w = &p->window;
  const uint32_t channels = w->pixel_bytes;
  (void)scratch;
  struct window_place at;
  start_sliding(w, x, &at);
  UNROLLED(1) for (uint32_t pixel = 0; pixel < w->pixels; ++pixel, y += channels, slide(w, &at)) {
    const uint8_t* largest = 0;
    UNROLLED(1) for (uint32_t row = 0; row < w->rows; ++row) {
      UNROLLED(1) for (uint32_t column = 0; column < w->columns; ++column) {
        const uint8_t* values = window_pixel(w, &at, row, column);
        if (!values) continue;
        keep_larger(largest ? largest : values, values, channels, y);
        largest = y;
      }
    }
  }
}
