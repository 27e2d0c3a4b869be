// int8 to uint8 by adding 128, or back.
#include "aliased_word.h"

struct recenter_bytes {
  uint32_t size;
};

static void recenter_bytes(const struct recenter_bytes* p, const void* x, void* y, void* scratch) {
  const uint32_t size = p->size;
  (void)scratch;
  for (uint32_t i = 0; i < size / 4; ++i) ((aliased_word*)y)[i] = ((const aliased_word*)x)[i] ^ 0x80808080u;
  for (uint32_t i = size / 4 * 4; i < size; ++i) ((uint8_t*)y)[i] = ((const uint8_t*)x)[i] ^ 0x80u;
}
