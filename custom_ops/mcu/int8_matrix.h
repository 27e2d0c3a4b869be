// The int8 weights of a dense layer, or of a convolution's groups one after another, as writers/c/matrices.py packs
// them. The inputs' zero point is folded into the bias, so sums wrap on the way to a result that fits int32.
#ifndef MAMDEPLOY_INT8_MATRIX_H
#define MAMDEPLOY_INT8_MATRIX_H

#include "requantize.h"

struct int8_matrix {
  const uint8_t* weights;
  const int32_t* bias;
  // For each group: its size, and its share of the two arrays above, padding included.
  uint32_t inputs, neurons, weight_count, bias_count;
  struct requantize output;
};

// Writes one group's `accumulator + bias` for the inputs `x` to the start of `scratch`.
typedef void int8_multiply(const struct int8_matrix* m, uint32_t group, const uint8_t* x, uint32_t* scratch);

static inline void multiply_rows(const struct int8_matrix* m, uint32_t rows, const uint8_t* x, void* y, void* scratch,
                                 int8_multiply* multiply) {
  UNROLLED(1) for (uint32_t row = 0; row < rows; ++row) {
    multiply(m, 0, x + row * m->inputs, (uint32_t*)scratch);
    requantize(&m->output, (int32_t*)scratch, 0, m->neurons, (uint8_t*)y + row * m->neurons * m->output.y_bytes);
  }
}

#endif
