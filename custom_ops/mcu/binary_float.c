// A binary layer on float32 inputs. Its pool and thresholds compare the ranks of the sums.
#include "binary_real.h"

struct binary_float {
  struct binary_real layer;
};

// GCC would add neighbouring sums in Helium, which flushes subnormals.
#if defined(__ARM_FEATURE_MVE) && defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-tree-slp-vectorize")
#endif

REAL_APPEND(binary_float, float)
REAL_TABULATE(binary_float, float, float)
REAL_LOOK_UP(binary_float, float, ranked)

MAMDEPLOY_APART void binary_float_visit(const void* job, const struct binary_place* place) {
  real_visit((const struct binary_job*)job, place, 4, binary_float_append, binary_float_tabulate, binary_float_look_up);
}

static void binary_float(const struct binary_float* p, const float* x, void* y, void* scratch) {
  const struct binary_job job = {&p->layer, x, &p->layer.output, y, (int32_t*)scratch};
  binary_walk(&p->layer.pool, &job, binary_begin, binary_float_visit, binary_finish_ranks);
}
