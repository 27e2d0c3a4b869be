// The weighted sum of two uint8 tensors, requantised a part at a time.
#include "requantize.h"

struct add_uint8 {
  // With its one scale `part` times.
  struct requantize output;
  uint32_t count, part;
  int32_t x_weight, other_weight, bias;
};

static void add_uint8(const struct add_uint8* p, const uint8_t* x, const uint8_t* other, uint8_t* y, void* scratch) {
  const int32_t x_weight = p->x_weight, other_weight = p->other_weight, bias = p->bias;
  int32_t* sums = (int32_t*)scratch;
  for (uint32_t done = 0; done < p->count; done += p->part) {
    const uint32_t count = p->count - done < p->part ? p->count - done : p->part;
    UNROLLED(4)
    for (uint32_t i = 0; i < count; ++i) sums[i] = bias + x_weight * x[done + i] + other_weight * other[done + i];
    requantize(&p->output, sums, 0, count, y + done);
  }
}
