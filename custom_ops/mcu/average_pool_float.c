// The mean float32 of each window.
#include "sliding.h"

struct average_pool_float {
  struct sliding window;
  uint8_t counts_pads;
};

static void average_pool_float(const struct average_pool_float* p, const float* x, float* y, void* scratch) {
  const struct sliding* w = &p->window;
  const uint32_t channels = w->pixel_bytes / 4;
  (void)scratch;
  struct window_place at;
  start_sliding(w, x, &at);
  for (uint32_t pixel = 0; pixel < w->pixels; ++pixel, y += channels, slide(w, &at)) {
    uint32_t count = 0;
    for (uint32_t c = 0; c < channels; ++c) y[c] = 0.0f;
    UNROLLED(1) for (uint32_t row = 0; row < w->rows; ++row) {
      UNROLLED(1) for (uint32_t column = 0; column < w->columns; ++column) {
        const float* values = float_pixel(window_pixel(w, &at, row, column));
        count += values || p->counts_pads;
        if (!values) continue;
        UNROLLED(4) for (uint32_t c = 0; c < channels; ++c) y[c] += values[c];
      }
    }
    for (uint32_t c = 0; c < channels; ++c) y[c] /= (float)count;
  }
}
