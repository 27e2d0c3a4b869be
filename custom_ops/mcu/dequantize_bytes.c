#include <stdint.h>

struct dequantize_bytes {
  uint32_t size;
  float step;
  // The zero point as a uint8, and 128 to read an int8.
  uint8_t zero, flip;
};

static void dequantize_bytes(const struct dequantize_bytes* p, const uint8_t* x, float* y, void* scratch) {
  const float step = p->step;
  const int32_t zero = p->zero, flip = p->flip;
  (void)scratch;
  for (const uint8_t* end = x + p->size; x != end; ++x) *y++ = (float)((*x ^ flip) - zero) * step;
}
