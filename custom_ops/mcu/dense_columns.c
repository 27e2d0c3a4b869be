// A dense int8 layer for cores without SIMD.
#include "int8_columns.h"

struct dense_columns {
  struct int8_matrix matrix;
  uint32_t rows;
};

static void dense_columns(const struct dense_columns* p, const uint8_t* x, void* y, void* scratch) {
  multiply_rows(&p->matrix, p->rows, x, y, scratch, multiply_columns);
}
