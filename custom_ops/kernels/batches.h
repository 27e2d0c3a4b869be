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
// Blocks in a batch, for the narrowest vectors.
constexpr size_t kMostBlocks = kBatch / (4 * kTileVectors);

// Below this many samples, too many lanes would idle, and samples run one by one.
inline size_t fewest_in_lanes(const KernelTable& kernels) { return kernels.lanes / 2 + 2; }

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

// A MAM layer gives NaN in every output of a sample that holds NaN or infinity.
inline void poison_non_finite(const SampleSummary* summaries, size_t samples, size_t neurons, float* y) {
  for (size_t sample = 0; sample < samples; ++sample) {
    if (!summaries[sample].finite) std::fill_n(y + sample * neurons, neurons, NAN);
  }
}

}  // namespace mamdeploy
