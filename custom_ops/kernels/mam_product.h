// Dense max + min in float32: picks an algorithm by batch size, prepares the samples and spreads the work.
#pragma once

#include <optional>

#include "kernels/mam_weights.h"
#include "kernels/threads.h"

namespace mamdeploy {

class MamProduct {
 public:
  // `parameters` must outlive the layer. Only weights that are used again repay `pack`; without it every
  // product is computed.
  MamProduct(const KernelTable& kernels, const MamParameters& parameters, bool pack);

  // x is [samples][inputs] and y is [samples][neurons]. Safe to call from several threads.
  void run(const float* x, size_t samples, float* y, const Threads& threads) const;

 private:
  void run_singly(const float* x, size_t samples, float* y, const Threads& threads) const;
  void run_in_lanes(const float* x, size_t samples, float* y, const Threads& threads) const;
  size_t products_per_tile() const;

  const KernelTable& kernels_;
  MamParameters parameters_;
  std::optional<MamWeights> packed_;
};

}  // namespace mamdeploy
