// An int8 Gemm on sparse rows. The input's zero point is folded into the bias.
#include "sparse_int8.h"

struct sparse_gemm_int8 {
  struct sparse_int8 layer;
};

MAMDEPLOY_INLINED int32_t sparse_dot_int8(const uint8_t* x, const void* columns, const int8_t* values, uint32_t length,
                                          int32_t sum, uint32_t bytes) {
#if defined(__ARM_FEATURE_MVE)
  if (bytes < 4) {
    for (int32_t left = (int32_t)length, i = 0; left > 0; left -= 8, i += 8) {
      const mve_pred16_t live = vctp16q((uint32_t)left);
      const int16x8_t inputs = sparse_gather(x, sparse_after(columns, (uint32_t)i, bytes), live, bytes);
      sum = vmladavaq_p_s16(sum, inputs, vldrbq_z_s16(values + i, live), live);
    }
    return sum;
  }
#endif
#define SPARSE_TERM(i) (x[sparse_index(columns, i, bytes)] * values[i])
  if (length & 1) sum += SPARSE_TERM(length - 1);
  if (length & 2) sum += SPARSE_TERM(length & ~3u) + SPARSE_TERM((length & ~3u) + 1);
  MAMDEPLOY_ROLLED
  for (length >>= 2; length; --length, values += 4, columns = sparse_after(columns, 4, bytes)) {
    sum += SPARSE_TERM(0) + SPARSE_TERM(1) + SPARSE_TERM(2) + SPARSE_TERM(3);
  }
#undef SPARSE_TERM
  return sum;
}

MAMDEPLOY_INLINED uint32_t sparse_gemm_int8_rows(const struct sparse_int8* p, const uint8_t* x, uint32_t first,
                                                 uint32_t count, uint32_t position, int32_t* sums, uint32_t bytes) {
  const void *columns = sparse_after(p->matrix.columns, position, bytes), *lengths = p->matrix.lengths;
  const int8_t* values = p->values + position;
  MAMDEPLOY_ROLLED
  for (uint32_t neuron = first; neuron < first + count; ++neuron) {
    const uint32_t length = sparse_index(lengths, neuron, bytes);
    *sums++ = sparse_dot_int8(x, columns, values, length, p->bias[neuron], bytes);
    values += length, columns = sparse_after(columns, length, bytes);
  }
  return (uint32_t)(values - p->values);
}

MAMDEPLOY_APART uint32_t sparse_gemm_int8_sums(const void* kernel, const uint8_t* x, uint32_t first, uint32_t count,
                                               uint32_t position, int32_t* sums) {
  const struct sparse_int8* p = (const struct sparse_int8*)kernel;
  return SPARSE_BY_WIDTH(p->matrix, sparse_gemm_int8_rows, p, x, first, count, position, sums);
}

static void sparse_gemm_int8(const struct sparse_gemm_int8* p, const uint8_t* x, void* y, void* scratch) {
  (void)scratch;
  sparse_int8_run(&p->layer, &p->layer, sparse_gemm_int8_sums, x, y);
}
