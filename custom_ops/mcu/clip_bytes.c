#include <stdint.h>

struct clip_bytes {
  uint32_t size;
  uint8_t low, high;
};

static void clip_bytes(const struct clip_bytes* p, const uint8_t* x, uint8_t* y, void* scratch) {
  const uint8_t low = p->low, high = p->high;
  (void)scratch;
  for (const uint8_t* end = x + p->size; x != end; ++x) *y++ = *x < low ? low : *x > high ? high : *x;
}
