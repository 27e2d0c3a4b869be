// int8 products for cores without SIMD, in three instructions each, and none for an input of 0.
// The weights are `w + 128`: blocks of [inputs][8 neurons], then the last neurons' rows.
#ifndef MAMDEPLOY_INT8_COLUMNS_H
#define MAMDEPLOY_INT8_COLUMNS_H

#include "cores.h"
#include "int8_matrix.h"

#if defined(CORE_THUMB1)
// clang-format off
ASSEMBLY_FUNCTION void column_block(IN_REGISTER const uint8_t *w, IN_REGISTER const uint8_t *x,
                                    IN_REGISTER uint32_t inputs,
                               IN_REGISTER uint32_t *sums) {
  __asm__(
      ".syntax unified\n"
      "push {r4-r7, lr}; mov r4, r8; mov r5, r9; mov r6, r10; mov r7, r11; push {r3-r7}\n"
      "movs r5, #0\n"
      ".irp sum, r6, r7, r8, r9, r10, r11, r12, lr; mov \\sum, r5; .endr\n"
      // r2 counts up to 0 from the end of x. An odd count starts half way through the loop.
      "adds r1, r1, r2; adds r5, r1, #1; negs r2, r2; lsrs r3, r2, #1; bcc 1f\n"
      "subs r2, #1; subs r0, #8; b 3f\n"
      "1: ldrb r3, [r1, r2]; cmp r3, #0; beq 3f\n"
      ".set .Lweight, 0\n"
      ".irp sum, r6, r7, r8, r9, r10, r11, r12, lr\n"
      "  ldrb r4, [r0, #.Lweight]; muls r4, r3, r4; add \\sum, r4; .set .Lweight, .Lweight + 1\n"
      ".endr\n"
      "3: ldrb r3, [r5, r2]; cmp r3, #0; beq 4f\n"
      ".irp sum, r6, r7, r8, r9, r10, r11, r12, lr\n"
      "  ldrb r4, [r0, #.Lweight]; muls r4, r3, r4; add \\sum, r4; .set .Lweight, .Lweight + 1\n"
      ".endr\n"
      "4: adds r0, #16; adds r2, #2; bne 1b\n"
      "pop {r0}; stm r0!, {r6, r7}\n"
      "mov r1, r8; mov r2, r9; mov r3, r10; mov r4, r11; mov r5, r12; mov r6, lr; stm r0!, {r1-r6}\n"
      "pop {r4-r7}; mov r8, r4; mov r9, r5; mov r10, r6; mov r11, r7; pop {r4-r7, pc}\n");
}
// clang-format on
#else
static inline void column_block(const uint8_t* w, const uint8_t* x, uint32_t inputs, uint32_t* sums) {
  uint32_t a = 0, b = 0, c = 0, d = 0, e = 0, f = 0, g = 0, h = 0;
  UNROLLED(4) for (uint32_t i = 0; i < inputs; ++i, w += 8) {
    const uint32_t value = x[i];
    if (value) {
      a += w[0] * value, b += w[1] * value, c += w[2] * value, d += w[3] * value;
      e += w[4] * value, f += w[5] * value, g += w[6] * value, h += w[7] * value;
    }
  }
  sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d, sums[4] = e, sums[5] = f, sums[6] = g, sums[7] = h;
}
#endif

static void multiply_columns(const struct int8_matrix* m, uint32_t group, const uint8_t* x, uint32_t* sums) {
  const uint32_t inputs = m->inputs, neurons = m->neurons;
  const uint8_t* w = m->weights + group * m->weight_count;
  const int32_t* bias = m->bias + group * m->bias_count;
  uint32_t neuron = 0, total = 0;
  UNROLLED(1) for (; neuron + 8 <= neurons; neuron += 8, w += 8 * inputs) column_block(w, x, inputs, sums + neuron);
  UNROLLED(1) for (; neuron < neurons; ++neuron, w += inputs) {
    uint32_t sum = 0;
    UNROLLED(1) for (uint32_t i = inputs; i--;) sum += (uint32_t)w[i] * x[i];
    sums[neuron] = sum;
  }
  UNROLLED(1) for (uint32_t i = inputs; i--;) total += x[i];
  UNROLLED(1) for (neuron = neurons; neuron--;) sums[neuron] += (uint32_t)bias[neuron] - 128 * total;
}

#endif
