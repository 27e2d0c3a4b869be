// A float32 Gemm on sparse rows.
#include "float_layer.h"
#include "sparse_rows.h"

struct sparse_gemm_float {
  struct float_layer layer;
  struct sparse_rows matrix;
  const float* values;
};

MAMDEPLOY_INLINED void sparse_gemm_float_rows(const struct sparse_gemm_float* p, const float* x, float* y,
                                              uint32_t bytes) {
  const void* columns = p->matrix.columns;
  const float* values = p->values;
  for (uint32_t neuron = 0; neuron < p->layer.neurons; ++neuron) {
    float sum = 0;
    MAMDEPLOY_ROLLED
    for (uint32_t left = sparse_index(p->matrix.lengths, neuron, bytes); left; --left, ++values) {
      const float input = x[sparse_index(columns, 0, bytes)];
      if (!FLOAT_LAYER_SOFT || to_bits(input)) sum += *values * input;
      columns = sparse_after(columns, 1, bytes);
    }
    y[neuron] = sum;
  }
}

MAMDEPLOY_APART void sparse_gemm_float_accumulate(const void* kernel, const float* x, float* y) {
  const struct sparse_gemm_float* p = (const struct sparse_gemm_float*)kernel;
  SPARSE_BY_WIDTH(p->matrix, sparse_gemm_float_rows, p, x, y);
}

static void sparse_gemm_float(const struct sparse_gemm_float* p, const float* x, float* y, void* scratch) {
  (void)scratch;
  float_layer_run(&p->layer, p, sparse_gemm_float_accumulate, x, y);
}
