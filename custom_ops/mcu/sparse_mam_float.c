// A float32 MAM layer on sparse rows.
#include "float_extremes.h"
#include "sparse_rows.h"

struct sparse_mam_float {
  struct float_layer layer;
  struct sparse_rows matrix;
  const float* values;
  struct float_starts starts;
};

MAMDEPLOY_INLINED void sparse_mam_float_rows(const struct sparse_mam_float* p, const float* x, float* y,
                                             uint32_t bytes) {
  const void* columns = p->matrix.columns;
  const float* values = p->values;
  for (uint32_t neuron = 0; neuron < p->layer.neurons; ++neuron) {
    struct float_extremes extremes;
    extremes_start(&extremes, &p->starts, neuron);
    MAMDEPLOY_ROLLED
    for (uint32_t left = sparse_index(p->matrix.lengths, neuron, bytes); left; --left) {
      extremes_compete(&extremes, *values++, x[sparse_index(columns, 0, bytes)]);
      columns = sparse_after(columns, 1, bytes);
    }
    y[neuron] = extremes_sum(&extremes);
  }
}

MAMDEPLOY_APART void sparse_mam_float_accumulate(const void* kernel, const float* x, float* y) {
  const struct sparse_mam_float* p = (const struct sparse_mam_float*)kernel;
  SPARSE_BY_WIDTH(p->matrix, sparse_mam_float_rows, p, x, y);
}

static void sparse_mam_float(const struct sparse_mam_float* p, const float* x, float* y, void* scratch) {
  (void)scratch;
  float_layer_run(&p->layer, p, sparse_mam_float_accumulate, x, y);
}
