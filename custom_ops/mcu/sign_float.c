// float32 to signs, by comparing bit patterns: subnormals keep their sign on any FPU, and NaN is -1.
#include "float_rank.h"
#include "sign_pack.h"

struct sign_float {
  // +1 is for the ranks from `lowest` to `lowest + span`, which is infinity's.
  uint32_t count, lowest, span;
};

static void sign_float(const struct sign_float* p, const float* x, aliased_word* y, void* scratch) {
  const uint32_t lowest = p->lowest, span = p->span;
  (void)scratch;
#define SIGN_IN_SPAN(value) ((uint32_t)ranked(value) - lowest <= span)
  SIGN_PACK(float, x, p->count, y, SIGN_IN_SPAN)
}
