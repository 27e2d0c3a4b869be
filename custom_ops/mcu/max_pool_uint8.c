// The largest uint8 of each window.
#include "cores.h"
#include "sliding.h"

struct max_pool_uint8 {
  struct sliding window;
};

static inline void keep_larger(const uint8_t* a, const uint8_t* b, uint32_t count, uint8_t* y) {
#if defined(CORE_DSP)
  UNROLLED(1) for (; count >= 4; count -= 4, a += 4, b += 4, y += 4) {
    const uint32_t first = word_at(a);
    uint32_t excess;
    __asm__("uqsub8 %0, %1, %2" : "=r"(excess) : "r"(word_at(b)), "r"(first));
    put_word(y, first + excess);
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
