// A dense float32 MAM layer.
#include "float_extremes.h"

struct mam_float {
  struct float_layer layer;
  // [neurons][inputs].
  const float* weights;
  struct float_starts starts;
};

MAMDEPLOY_APART void mam_float_accumulate(const void* kernel, const float* x, float* y) {
  const struct mam_float* p = (const struct mam_float*)kernel;
  const float *weights = p->weights, *end = x + p->layer.inputs;
  for (uint32_t neuron = 0; neuron < p->layer.neurons; ++neuron) {
    struct float_extremes extremes;
    extremes_start(&extremes, &p->starts, neuron);
    MAMDEPLOY_ROLLED
    for (const float* input = x; input != end;) extremes_compete(&extremes, *weights++, *input++);
    y[neuron] = extremes_sum(&extremes);
  }
}

static void mam_float(const struct mam_float* p, const float* x, float* y, void* scratch) {
  (void)scratch;
  float_layer_run(&p->layer, p, mam_float_accumulate, x, y);
}
