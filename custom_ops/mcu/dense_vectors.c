// A dense int8 layer for Helium.
#include "int8_vectors.h"

struct dense_vectors {
  struct int8_matrix matrix;
  uint32_t rows;
};

static void dense_vectors(const struct dense_vectors* p, const uint8_t* x, void* y, void* scratch) {
  multiply_rows(&p->matrix, p->rows, x, y, scratch, multiply_vectors);
}
