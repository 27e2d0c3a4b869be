// An int8 convolution for Helium.
#include "int8_convolution.h"
#include "int8_vectors.h"

struct conv_vectors {
  struct int8_matrix matrix;
  struct patches patches;
};

static void conv_vectors(const struct conv_vectors* p, const uint8_t* x, uint8_t* y, void* scratch) {
  convolve_int8(&p->matrix, &p->patches, x, y, scratch, multiply_vectors);
}
