#include <stdint.h>

struct longs_to_floats {
  uint32_t size;
};

static void longs_to_floats(const struct longs_to_floats* p, const int64_t* x, float* y, void* scratch) {
  (void)scratch;
  for (uint32_t i = 0; i < p->size; ++i) y[i] = (float)x[i];
}
