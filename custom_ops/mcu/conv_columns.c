// An int8 convolution for cores without SIMD.
#include "int8_columns.h"
#include "int8_convolution.h"

struct conv_columns {
  struct int8_matrix matrix;
  struct patches patches;
};

static void conv_columns(const struct conv_columns* p, const uint8_t* x, uint8_t* y, void* scratch) {
  convolve_int8(&p->matrix, &p->patches, x, y, scratch, multiply_columns);
}
