// What the int8 kernels on sparse rows share.
#ifndef MAMDEPLOY_SPARSE_INT8_H
#define MAMDEPLOY_SPARSE_INT8_H

#include <stdint.h>

#include "requantize.h"
#include "sparse_rows.h"

#if defined(__ARM_FEATURE_MVE)
#include <arm_mve.h>

// The inputs of the next 8 weights, in those lanes that are `live`; 0 in the others.
MAMDEPLOY_INLINED int16x8_t sparse_gather(const uint8_t* x, const void* columns, mve_pred16_t live, uint32_t bytes) {
  const uint16x8_t offsets =
      bytes == 1 ? vldrbq_z_u16((const uint8_t*)columns, live) : vldrhq_z_u16((const uint16_t*)columns, live);
  return vreinterpretq_s16_u16(vldrbq_gather_offset_z_u16(x, offsets, live));
}
#endif

#define SPARSE_INT8_BLOCK 32

struct sparse_int8 {
  struct sparse_rows matrix;
  const int8_t* values;
  const int32_t* bias;
  uint32_t rows, inputs, neurons;
  struct requantize output;
};

// Fills `sums` for `count` neurons from `first`, whose weights start at `position`. Gives the next position.
typedef uint32_t sparse_int8_sums(const void* kernel, const uint8_t* x, uint32_t first, uint32_t count,
                                  uint32_t position, int32_t* sums);

static void sparse_int8_run(const struct sparse_int8* p, const void* kernel, sparse_int8_sums* fill, const uint8_t* x,
                            void* y) {
  const uint32_t neurons = p->neurons;
  int32_t sums[SPARSE_INT8_BLOCK];
  for (uint32_t row = 0; row < p->rows; ++row, x += p->inputs, y = (char*)y + neurons * p->output.y_bytes) {
    for (uint32_t first = 0, position = 0; first < neurons; first += SPARSE_INT8_BLOCK) {
      const uint32_t count = neurons - first < SPARSE_INT8_BLOCK ? neurons - first : SPARSE_INT8_BLOCK;
      position = fill(kernel, x, first, count, position, sums);
      requantize(&p->output, sums, first, count, y);
    }
  }
}

#endif
