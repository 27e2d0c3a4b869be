// round_half_even(x / step) + zero, saturated, for a processor with an FPU. NaN gives the lowest value.
#include "float_bits.h"

struct quantize_by_division {
  uint32_t size;
  float step;
  // The zero point as a uint8, and 128 to make the result an int8.
  uint8_t zero, flip;
};

static void quantize_by_division(const struct quantize_by_division* p, const float* x, uint8_t* y, void* scratch) {
  // Adding this rounds to a whole number, which then shows in the low bits.
  const float shifter = 0x1.8p23f, step = p->step;
  const uint32_t lowest = to_bits(shifter) - p->zero, flip = p->flip;
  (void)scratch;
  for (const float* end = x + p->size; x != end; ++x) {
    const float quotient = *x / step;
    const uint32_t bits = to_bits(quotient + shifter);
    uint32_t level = bits - lowest;
    if (level > 255) level = bits > lowest && bits <= BITS_OF_INFINITY ? 255 : 0;
    *y++ = (uint8_t)(level ^ flip);
  }
}
