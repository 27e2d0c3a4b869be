#include "float_bits.h"

struct clip_floats {
  uint32_t size;
  float low, high;
};

static void clip_floats(const struct clip_floats* p, const float* x, float* y, void* scratch) {
  const float low = p->low, high = p->high;
  const int32_t lowest = rank_of_float(low), highest = rank_of_float(high);
  (void)scratch;
  for (const float* end = x + p->size; x != end; ++x) {
    const int32_t rank = rank_of_float(*x);
    *y++ = not_a_number(*x) ? *x : rank < lowest ? low : rank > highest ? high : *x;
  }
}
