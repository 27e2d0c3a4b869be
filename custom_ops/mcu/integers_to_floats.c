#include <stdint.h>

enum { FROM_UINT8, FROM_INT8, FROM_INT16, FROM_INT32 };

struct integers_to_floats {
  uint32_t size, type;
};

static void integers_to_floats(const struct integers_to_floats* p, const void* x, float* y, void* scratch) {
  const uint32_t type = p->type;
  (void)scratch;
  for (uint32_t i = 0; i < p->size; ++i) {
    y[i] = (float)(type == FROM_UINT8   ? ((const uint8_t*)x)[i]
                   : type == FROM_INT8  ? ((const int8_t*)x)[i]
                   : type == FROM_INT16 ? ((const int16_t*)x)[i]
                                        : ((const int32_t*)x)[i]);
  }
}
