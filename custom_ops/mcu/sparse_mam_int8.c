// An int8 MAM layer on sparse rows. It needs no scratch, and takes any starting values.
#include "sparse_int8.h"

struct sparse_mam_int8 {
  struct sparse_int8 layer;
  // Pairs of the maximum's and the minimum's start, `start_step` apart: 0 where all neurons share one.
  const int16_t* starts;
  uint32_t start_step;
  int32_t x_zero;
};

MAMDEPLOY_INLINED int32_t sparse_extremes_int8(const uint8_t* x, int32_t x_zero, const void* columns,
                                               const int8_t* values, uint32_t length, const int16_t* starts,
                                               uint32_t bytes) {
#if defined(__ARM_FEATURE_MVE)
  if (bytes < 4) {
    int16_t highest = starts[0], lowest = starts[1];
    for (int32_t left = (int32_t)length, i = 0; left > 0; left -= 8, i += 8) {
      const mve_pred16_t live = vctp16q((uint32_t)left);
      const int16x8_t inputs = sparse_gather(x, sparse_after(columns, (uint32_t)i, bytes), live, bytes);
      const int16x8_t products = vmulq_s16(vsubq_n_s16(inputs, (int16_t)x_zero), vldrbq_z_s16(values + i, live));
      highest = vmaxvq_p_s16(highest, products, live);
      lowest = vminvq_p_s16(lowest, products, live);
    }
    return highest + lowest;
  }
#endif
  int32_t high = starts[0], low = starts[1];
  MAMDEPLOY_ROLLED
  while (length--) {
    const int32_t product = (x[sparse_index(columns, length, bytes)] - x_zero) * values[length];
    if (product > high) high = product;
    if (product < low) low = product;
  }
  return high + low;
}

MAMDEPLOY_INLINED uint32_t sparse_mam_int8_rows(const struct sparse_mam_int8* p, const uint8_t* x, uint32_t first,
                                                uint32_t count, uint32_t position, int32_t* sums, uint32_t bytes) {
  const void *columns = sparse_after(p->layer.matrix.columns, position, bytes), *lengths = p->layer.matrix.lengths;
  const int8_t* values = p->layer.values + position;
  const int16_t* starts = p->starts + first * p->start_step;
  const int32_t *bias = p->layer.bias, x_zero = p->x_zero;
  const uint32_t start_step = p->start_step;
  MAMDEPLOY_ROLLED
  for (uint32_t neuron = first; neuron < first + count; ++neuron, starts += start_step) {
    const uint32_t length = sparse_index(lengths, neuron, bytes);
    *sums++ = sparse_extremes_int8(x, x_zero, columns, values, length, starts, bytes) + bias[neuron];
    values += length, columns = sparse_after(columns, length, bytes);
  }
  return (uint32_t)(values - p->layer.values);
}

MAMDEPLOY_APART uint32_t sparse_mam_int8_sums(const void* kernel, const uint8_t* x, uint32_t first, uint32_t count,
                                              uint32_t position, int32_t* sums) {
  const struct sparse_mam_int8* p = (const struct sparse_mam_int8*)kernel;
  return SPARSE_BY_WIDTH(p->layer.matrix, sparse_mam_int8_rows, p, x, first, count, position, sums);
}

static void sparse_mam_int8(const struct sparse_mam_int8* p, const uint8_t* x, void* y, void* scratch) {
  (void)scratch;
  sparse_int8_run(&p->layer, p, sparse_mam_int8_sums, x, y);
}
