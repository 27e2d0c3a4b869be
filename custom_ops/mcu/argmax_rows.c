// The index of each row's first largest value. As in onnxruntime, NaN is neither larger nor smaller than another.
#include "float_bits.h"

enum { ARGMAX_FLOAT32, ARGMAX_UINT8, ARGMAX_INT32 };

struct argmax_rows {
  uint32_t rows, columns, type;
};

static inline int32_t argmax_rank(const void* x, uint32_t type, uint32_t index, int32_t rank_of_nan) {
  if (type == ARGMAX_UINT8) return ((const uint8_t*)x)[index];
  if (type == ARGMAX_INT32) return ((const int32_t*)x)[index];
  const float value = ((const float*)x)[index];
  return not_a_number(value) ? rank_of_nan : rank_of_float(value);
}

static void argmax_rows(const struct argmax_rows* p, const void* x, int64_t* y, void* scratch) {
  (void)scratch;
  for (uint32_t row = 0, start = 0; row < p->rows; ++row, start += p->columns) {
    int32_t largest = argmax_rank(x, p->type, start, INT32_MAX);
    uint32_t first = 0;
    for (uint32_t i = 1; i < p->columns; ++i) {
      const int32_t rank = argmax_rank(x, p->type, start + i, INT32_MIN);
      if (rank > largest) largest = rank, first = i;
    }
    y[row] = first;
  }
}
