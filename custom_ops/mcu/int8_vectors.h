// int8 products for Helium, 16 in an instruction.
// The weights are `w + 128`, as [neurons / 4][inputs / 16][4][16], and both axes are padded with bytes of 0.
#ifndef MAMDEPLOY_INT8_VECTORS_H
#define MAMDEPLOY_INT8_VECTORS_H

#include "cores.h"
#include "int8_matrix.h"

#if defined(CORE_HELIUM)
struct vector_job {
  const int32_t* bias;
  uint32_t *sums, *end;
};

// clang-format off
ASSEMBLY_FUNCTION void vector_blocks(IN_REGISTER const uint8_t *w, IN_REGISTER const uint8_t *x,
                                     IN_REGISTER uint32_t inputs,
                                IN_REGISTER const struct vector_job *job) {
  __asm__(
      "push {r4-r10, lr}; ldm r3, {r5, r7, r9}\n"
      // q2 is what the weights' 128 adds to every sum. Tail predication keeps the loads within x.
      "mov r3, r1; mov r4, #0; dlstp.8 lr, r2\n"
      "1: vldrb.u8 q0, [r3], #16; vaddva.u8 r4, q0; letp lr, 1b\n"
      "lsl r4, r4, #7; vdup.32 q2, r4\n"
      "2: ldm r5!, {r4, r6, r8, r10}; mov r3, r1; dlstp.8 lr, r2\n"
      "3: vldrb.u8 q0, [r3], #16\n"
      ".irp sum, r4, r6, r8, r10; vldrb.u8 q1, [r0], #16; vmlava.u8 \\sum, q0, q1; .endr\n"
      "letp lr, 3b\n"
      "stm r7, {r4, r6, r8, r10}; vldrw.u32 q0, [r7]; vsub.i32 q0, q0, q2; vstrw.32 q0, [r7], #16\n"
      "cmp r7, r9; bne 2b\n"
      "pop {r4-r10, pc}\n");
}
// clang-format on
#endif

// `sums` has room for `bias_count`.
static void multiply_vectors(const struct int8_matrix* m, uint32_t group, const uint8_t* x, uint32_t* sums) {
  const uint8_t* w = m->weights + group * m->weight_count;
  const int32_t* bias = m->bias + group * m->bias_count;
#if defined(CORE_HELIUM)
  const struct vector_job job = {bias, sums, sums + m->bias_count};
  vector_blocks(w, x, m->inputs, &job);
#else
  for (uint32_t neuron = 0; neuron < m->neurons; ++neuron) {
    const uint8_t* row = w + neuron / 4 * ((m->inputs + 15) / 16 * 64) + neuron % 4 * 16;
    uint32_t sum = (uint32_t)bias[neuron];
    for (uint32_t i = 0; i < m->inputs; ++i) sum += (uint32_t)((row[i / 16 * 64 + i % 16] - 128) * x[i]);
    sums[neuron] = sum;
  }
#endif
}

#endif
