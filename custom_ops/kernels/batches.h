// How layers cut their samples into batches and lay them out.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/memory.h"
#include "kernels/table.h"
#include "kernels/threads.h"

namespace mamdeploy {

// Samples that share one pass over the weights. It bounds scratch memory, whatever the caller's batch.
constexpr size_t kBatch = 64;

// Calls `run(first, count, threads)` for each batch.
template <class Run>
void for_each_batch(size_t samples, size_t products_per_sample, const Threads& threads, Run run) {
  constexpr size_t kManyBatches = 16;
  threads.for_each_nested(divide_up(samples, kBatch), kManyBatches, kBatch * products_per_sample,
                          [&](size_t batch, const Threads& inner) {
                            run(batch * kBatch, std::min(kBatch, samples - batch * kBatch), inner);
                          });
}

// Writes up to a block of samples as [inputs][vectors * lanes], with zeros in spare lanes; returns vectors.
inline size_t move_to_lanes(const KernelTable& kernels, const float* x, size_t samples, size_t inputs, float* to) {
  const size_t stride = round_up(samples, kernels.lanes);
  if (stride > samples) std::fill_n(to, inputs * stride, 0.0f);
  kernels.transpose(x, inputs, samples, inputs, to, stride);
  return stride / kernels.lanes;
}

}  // namespace mamdeploy
