// Signs to float32 or int8.
#include <stdint.h>

#include "inlining.h"

struct sign_cast {
  uint32_t count, is_float;
};

static void sign_cast(const struct sign_cast* p, const uint32_t* x, void* y, void* scratch) {
  (void)scratch;
  MAMDEPLOY_ROLLED
  for (uint32_t i = 0; i < p->count; ++i) {
    const uint32_t is_positive = x[i / 32] >> i % 32 & 1;
    if (p->is_float) {
      ((float*)y)[i] = is_positive ? 1.0f : -1.0f;
    } else {
      ((int8_t*)y)[i] = is_positive ? 1 : -1;
    }
  }
}
