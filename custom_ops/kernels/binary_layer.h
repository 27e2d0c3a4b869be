// Convolutions and dense layers with weights of ±1, fused with their pooling and their threshold or scale.
#pragma once

#include <memory>
#include <vector>

#include "kernels/table.h"
#include "kernels/threads.h"
#include "kernels/window.h"

namespace mamdeploy {

struct BinaryDescription {
  size_t channels, neurons, groups = 1;
  // The sign of an input of 0, or 0 for inputs that stay real.
  int binarize;
  int pad_value = 0;
  Windows kernel, pool;
  bool x_channels_last = true, y_channels_last = true;
  // The output is int8: scale, which is ±1, where the sum reaches offset, and -scale elsewhere.
  bool threshold;
  std::vector<float> scale, offset;

  size_t taps() const { return kernel.down.size * kernel.across.size; }
  size_t group_channels() const { return channels / groups; }
  size_t weights_per_neuron() const { return taps() * group_channels(); }
};

struct BinaryImage {
  const void* values;
  bool int8;
  Extent extent;
};

class PatchSums;

class BinaryLayer {
 public:
  // `weight` holds whole bytes for each neuron, least significant bit first, in the order (row, column, channel).
  BinaryLayer(const KernelTable& kernels, BinaryDescription description, const uint8_t* weight);
  ~BinaryLayer();

  const BinaryDescription& description() const { return layer_; }
  Extent output_extent(Extent input) const { return layer_.pool.outputs(layer_.kernel.outputs(input)); }

  // Both are safe to call from several threads.
  void convolve(BinaryImage x, size_t samples, void* y, const Threads& threads) const;
  void multiply(const void* x, bool int8, size_t samples, void* y, const Threads& threads) const;

 private:
  void run_image(BinaryImage x, void* y, const Threads& threads) const;

  const KernelTable& kernels_;
  BinaryDescription layer_;
  std::vector<int8_t> signs_;
  std::unique_ptr<const PatchSums> sums_;
};

// x and y are int8 [samples][height][width][channels].
void max_pool(const KernelTable& kernels, const Windows& pool, const int8_t* x, size_t samples, Extent extent,
              size_t channels, int8_t* y, const Threads& threads);

}  // namespace mamdeploy
