// The float32 weights of a dense layer, or of a convolution's groups one after another. Each group is blocks of
// [1 + inputs][8 neurons], then its last neurons' rows of [1 + inputs]; the biases come first.
// Every path adds in the same order and fuses nothing, so all give the same bits.
#ifndef MAMDEPLOY_FLOAT_MATRIX_H
#define MAMDEPLOY_FLOAT_MATRIX_H

#include "cores.h"
#include "rectify.h"

struct float_matrix {
  const float* weights;
  // For each group.
  uint32_t inputs, neurons;
  uint8_t relu;
};

#if defined(CORE_FPU)
// clang-format off
#define FLOAT_COLUMN(x)                                                                                \
  "vldmia r0!, {s8-s15}\n"                                                                             \
  "vmla.f32 s0, s8, " x "; vmla.f32 s1, s9, " x "; vmla.f32 s2, s10, " x "; vmla.f32 s3, s11, " x "\n" \
  "vmla.f32 s4, s12, " x "; vmla.f32 s5, s13, " x "; vmla.f32 s6, s14, " x "; vmla.f32 s7, s15, " x "\n"

ASSEMBLY_FUNCTION void float_block(IN_REGISTER const float *w, IN_REGISTER const float *x, IN_REGISTER uint32_t inputs,
                              IN_REGISTER float *y) {
  __asm__(
      "vpush {s16-s19}; vldmia r0!, {s0-s7}; subs r2, #4; bcc 2f\n"
      "1: vldmia r1!, {s16-s19}\n"
      FLOAT_COLUMN("s16") FLOAT_COLUMN("s17") FLOAT_COLUMN("s18") FLOAT_COLUMN("s19")
      "subs r2, #4; bcs 1b\n"
      "2: adds r2, #4; beq 4f\n"
      "3: vldmia r1!, {s16}\n" FLOAT_COLUMN("s16") "subs r2, #1; bne 3b\n"
      "4: vstmia r3, {s0-s7}; vpop {s16-s19}; bx lr\n");
}
// clang-format on
#else
static void float_block(const float* w, const float* x, uint32_t inputs, float* y) {
  float a = w[0], b = w[1], c = w[2], d = w[3], e = w[4], f = w[5], g = w[6], h = w[7];
  for (uint32_t i = 0; i < inputs; ++i) {
    const float value = x[i];
    w += 8;
    a += w[0] * value, b += w[1] * value, c += w[2] * value, d += w[3] * value;
    e += w[4] * value, f += w[5] * value, g += w[6] * value, h += w[7] * value;
  }
  y[0] = a, y[1] = b, y[2] = c, y[3] = d, y[4] = e, y[5] = f, y[6] = g, y[7] = h;
}
#endif

static void multiply_floats(const struct float_matrix* m, uint32_t group, const float* x, float* y) {
  const uint32_t inputs = m->inputs, neurons = m->neurons;
  const float* w = m->weights + group * neurons * (inputs + 1);
  uint32_t neuron = 0;
  UNROLLED(1) for (; neuron + 8 <= neurons; neuron += 8, w += 8 * (inputs + 1)) float_block(w, x, inputs, y + neuron);
  UNROLLED(1) for (; neuron < neurons; ++neuron) {
    float sum = *w++;
    for (uint32_t i = 0; i < inputs; ++i) sum += *w++ * x[i];
    y[neuron] = sum;
  }
  if (m->relu) rectify(y, neurons);
}

#endif
