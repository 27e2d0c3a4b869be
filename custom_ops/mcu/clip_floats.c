#include "cores.h"
#include "float_bits.h"

struct clip_floats {
  uint32_t size;
  float low, high;
};

static void clip_floats(const struct clip_floats* p, const float* x, float* y, void* scratch) {
  const float low = p->low, high = p->high;
  (void)scratch;
#if defined(CORE_FPU)
  MAMDEPLOY_ROLLED for (const float* end = x + p->size; x != end; ++x) {
    const float raised = *x < low ? low : *x;
    *y++ = raised > high ? high : raised;
  }
#else
  const int32_t lowest = rank_of_float(low), highest = rank_of_float(high);
  for (const float* end = x + p->size; x != end; ++x) {
    const int32_t rank = rank_of_float(*x);
    *y++ = not_a_number(*x) ? *x : rank < lowest ? low : rank > highest ? high : *x;
  }
#endif
}
