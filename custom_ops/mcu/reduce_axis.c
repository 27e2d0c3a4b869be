// [outer, count, inner] to [outer, inner].
#include "float_rank.h"

struct reduce_axis {
  uint32_t outer, count, inner;
  // 1 for the largest, -1 for the smallest, and 0 for the sum over the divisor.
  int32_t direction;
  float divisor;
};

// Summing in blocks keeps the rounding error of a long axis small.
static float blocked_sum(const float* x, uint32_t count, uint32_t stride) {
  float total = 0.0f;
  for (uint32_t at = 0; count;) {
    uint32_t left = count < 256 ? count : 256;
    float sum = 0.0f;
    count -= left;
    do {
      sum += x[at];
      at += stride;
    } while (--left);
    total += sum;
  }
  return total;
}

// NaN if any value is. Flipping all bits of the ranks makes the smallest the largest.
static float extreme_along(const float* x, uint32_t count, uint32_t stride, uint32_t flip) {
  int32_t best = INT32_MIN;
  UNROLLED(2) for (uint32_t at = 0; count; --count, at += stride) {
    const int32_t rank = (int32_t)(flip_negative(to_bits(x[at])) ^ flip);
    if (not_a_number(x[at])) return x[at];
    if (rank > best) best = rank;
  }
  return unranked((int32_t)((uint32_t)best ^ flip));
}

static void reduce_axis(const struct reduce_axis* p, const float* x, float* y, void* scratch) {
  (void)scratch;
  for (uint32_t outer = 0; outer < p->outer; ++outer, x += p->count * p->inner) {
    for (uint32_t inner = 0; inner < p->inner; ++inner) {
      if (p->direction) {
        *y++ = extreme_along(x + inner, p->count, p->inner, p->direction < 0 ? ~0u : 0u);
      } else {
        *y++ = blocked_sum(x + inner, p->count, p->inner) / p->divisor;
      }
    }
  }
}
