// How layers cut their samples into batches and lay them out.
#pragma once

#include <algorithm>
#include <cmath>
#include <thread>

#include "kernels/memory.h"
#include "kernels/table.h"
#include "kernels/threads.h"

namespace mamdeploy {

// Samples that share one pass over the weights. It bounds scratch memory, whatever the caller's batch.
constexpr size_t kBatch = 64;

// Calls `run(first, count, threads)` for each batch. Threads that each take a batch share no scratch memory or rows of
// outputs, which is faster as long as none is left idle. The pool does not tell its size, so the cores stand for it.
template <class Run>
void for_each_batch(size_t samples, size_t products_per_sample, const Threads& threads, Run run, size_t size = kBatch) {
  constexpr size_t kManyBatches = 16;
  static const size_t cores = std::max(std::thread::hardware_concurrency(), 1u);
  // A last batch counts if it is over half full.
  const size_t batches = (samples + (size - 1) / 2) / size;
  const size_t apart = batches >= kManyBatches ? batches : batches / cores * cores;
  const auto run_batch = [&](size_t batch, const Threads& inner) {
    run(batch * size, std::min(size, samples - batch * size), inner);
  };
  const Threads serial;
  threads.for_each(apart, size * products_per_sample, [&](size_t batch) { run_batch(batch, serial); });
  for (size_t batch = apart; batch * size < samples; ++batch) run_batch(batch, threads);
}

// Writes up to a block of samples as [inputs][vectors * lanes], with zeros in spare lanes; returns vectors.
inline size_t move_to_lanes(const KernelTable& kernels, const float* x, size_t samples, size_t inputs, float* to) {
  const size_t stride = round_up(samples, kernels.lanes);
  if (stride > samples) std::fill_n(to, inputs * stride, 0.0f);
  kernels.transpose(x, inputs, samples, inputs, to, stride);
  return stride / kernels.lanes;
}

}  // namespace mamdeploy
