// What the float32 MAM and sparse kernels share.
#ifndef MAMDEPLOY_FLOAT_LAYER_H
#define MAMDEPLOY_FLOAT_LAYER_H

#include <stdint.h>

#include "float_bits.h"
#include "inlining.h"

#if defined(__SOFTFP__) || (defined(__riscv) && !defined(__riscv_flen))
#define FLOAT_LAYER_SOFT 1
#else
#define FLOAT_LAYER_SOFT 0
#endif

struct float_layer {
  const float* bias;
  uint32_t rows, inputs, neurons, relu;
};

// Writes a sample's accumulators to `y`.
typedef void float_layer_accumulate(const void* kernel, const float* x, float* y);

static void float_layer_run(const struct float_layer* p, const void* kernel, float_layer_accumulate* accumulate,
                            const float* x, float* y) {
  for (uint32_t row = 0; row < p->rows; ++row, x += p->inputs, y += p->neurons) {
    // The exponent of NaN or infinity carries into the top bit.
    uint32_t carries = 0;
    for (uint32_t i = 0; i < p->inputs; ++i) carries |= magnitude_bits(x[i]) + 0x800000;
    if (carries >> 31) {
      for (uint32_t i = 0; i < p->neurons; ++i) y[i] = from_bits(0x7fc00000);
      continue;
    }
    accumulate(kernel, x, y);
    MAMDEPLOY_ROLLED
    for (uint32_t i = 0; i < p->neurons; ++i) {
      const float sum = y[i] + p->bias[i];
      y[i] = from_bits(p->relu && below_zero(sum) ? 0 : to_bits(sum));
    }
  }
}

#endif
