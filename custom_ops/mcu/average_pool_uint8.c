// The sum of each window of uint8, requantised.
#include "requantize.h"
#include "sliding.h"

struct average_pool_uint8 {
  struct sliding window;
  // With its one scale for each channel.
  struct requantize output;
  uint8_t x_zero;
};

static void average_pool_uint8(const struct average_pool_uint8* p, const uint8_t* x, uint8_t* y, void* scratch) {
  const struct sliding* w = &p->window;
  const uint32_t channels = w->pixel_bytes;
  int32_t* sums = (int32_t*)scratch;
  struct window_place at;
  start_sliding(w, x, &at);
  for (uint32_t pixel = 0; pixel < w->pixels; ++pixel, y += channels, slide(w, &at)) {
    int32_t zeros = 0;
    UNROLLED(1) for (uint32_t c = 0; c < channels; ++c) sums[c] = 0;
    UNROLLED(1) for (uint32_t row = 0; row < w->rows; ++row) {
      UNROLLED(1) for (uint32_t column = 0; column < w->columns; ++column) {
        const uint8_t* values = window_pixel(w, &at, row, column);
        if (!values) continue;
        zeros += p->x_zero;
        UNROLLED(4) for (uint32_t c = 0; c < channels; ++c) sums[c] += values[c];
      }
    }
    UNROLLED(1) for (uint32_t c = 0; c < channels; ++c) sums[c] -= zeros;
    requantize(&p->output, sums, 0, channels, y);
  }
}
