// A dense float32 layer.
#include "float_matrix.h"

struct dense_float {
  struct float_matrix matrix;
  uint32_t rows;
};

static void dense_float(const struct dense_float* p, const float* x, float* y, void* scratch) {
  const struct float_matrix* m = &p->matrix;
  (void)scratch;
  UNROLLED(1)
  for (uint32_t row = 0; row < p->rows; ++row) multiply_floats(m, 0, x + row * m->inputs, y + row * m->neurons);
}
