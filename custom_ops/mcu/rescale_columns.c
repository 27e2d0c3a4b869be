// (x * multiplier + offset) >> shift, in 64 bits.
#include <stdint.h>

struct rescale_columns {
  uint32_t rows, columns, shift;
  const int32_t* multipliers;
  const int64_t* offsets;
};

static void rescale_columns(const struct rescale_columns* p, const int32_t* x, int32_t* y, void* scratch) {
  (void)scratch;
  for (uint32_t row = 0; row < p->rows; ++row) {
    for (uint32_t i = 0; i < p->columns; ++i) {
      *y++ = (int32_t)(((int64_t)*x++ * p->multipliers[i] + p->offsets[i]) >> p->shift);
    }
  }
}
