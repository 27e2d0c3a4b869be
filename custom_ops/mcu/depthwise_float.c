// A float32 convolution whose filters each read one channel.
#include "rectify.h"
#include "sliding.h"

struct depthwise_float {
  // [filters / 4][1 + taps][4], padded; the biases come first.
  const float* weights;
  // A pixel of zeros.
  const float* padding;
  // The multiplier is the filters for each channel.
  uint32_t filters, multiplier, block_words;
  struct sliding window;
  uint8_t relu;
};

static void depthwise_float(const struct depthwise_float* p, const float* x, float* y, void* scratch) {
  const uint32_t in_blocks = p->multiplier == 1 ? p->filters & ~3u : 0;
  const uint8_t** taps = tap_list(scratch);
  struct window_place at;
  start_sliding(&p->window, x, &at);
  for (uint32_t pixel = 0; pixel < p->window.pixels; ++pixel, y += p->filters, slide(&p->window, &at)) {
    const uint8_t** end = list_taps(&p->window, &at, p->padding, taps);
    const float* w = p->weights;
    for (uint32_t channel = 0; channel < in_blocks; channel += 4) {
      float a = w[0], b = w[1], c = w[2], d = w[3];
      w += 4;
      for (const uint8_t** tap = taps; tap != end; ++tap, w += 4) {
        const float* values = float_pixel(*tap) + channel;
        a += w[0] * values[0], b += w[1] * values[1], c += w[2] * values[2], d += w[3] * values[3];
      }
      y[channel] = a, y[channel + 1] = b, y[channel + 2] = c, y[channel + 3] = d;
    }
    for (uint32_t filter = in_blocks, channel = in_blocks; filter < p->filters; ++channel) {
      for (uint32_t copy = 0; copy < p->multiplier; ++copy, ++filter) {
        w = p->weights + filter / 4 * p->block_words + filter % 4;
        float sum = *w;
        for (const uint8_t** tap = taps; tap != end; ++tap) w += 4, sum += *w * float_pixel(*tap)[channel];
        y[filter] = sum;
      }
    }
    if (p->relu) rectify(y, p->filters);
  }
}
