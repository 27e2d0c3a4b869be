// The largest float32 of each window, or NaN if it holds one.
#include "float_bits.h"
#include "sliding.h"

struct max_pool_float {
  struct sliding window;
};

static inline float larger_float(float a, float b) {
// Helium would compare subnormals as 0.
#if defined(CORE_FPU) && !defined(CORE_HELIUM)
  return a >= b || a != a ? a : b;
#else
  return extreme_of(a, b, 1);
#endif
}

static void max_pool_float(const struct max_pool_float* p, const float* x, float* y, void* scratch) {
  const struct sliding* w = &p->window;
  const uint32_t channels = w->pixel_bytes / 4;
  (void)scratch;
  struct window_place at;
  start_sliding(w, x, &at);
  for (uint32_t pixel = 0; pixel < w->pixels; ++pixel, y += channels, slide(w, &at)) {
    int is_first = 1;
    UNROLLED(1) for (uint32_t row = 0; row < w->rows; ++row) {
      UNROLLED(1) for (uint32_t column = 0; column < w->columns; ++column) {
        const float* values = float_pixel(window_pixel(w, &at, row, column));
        if (!values) continue;
        if (!is_first) {
          for (uint32_t c = 0; c < channels; ++c) y[c] = larger_float(y[c], values[c]);
        } else {
          for (uint32_t c = 0; c < channels; ++c) y[c] = values[c];
        }
        is_first = 0;
      }
    }
  }
}
