// The sums of a binary layer, before pooling: over packed bits, or over real inputs.
//
// Work goes in three stages, each of which keeps its result in scratch memory of the thread that calls it: an
// image, the patches of some of its output rows for one group, and a chunk of that group's neurons.
#pragma once

#include "kernels/binary_layer.h"

namespace mamdeploy {

// Output rows `first` up to `first + rows` of the convolution.
struct Band {
  Extent input;
  int64_t first, rows, width;
  size_t positions() const { return rows * width; }
};

class PatchSums {
 public:
  virtual ~PatchSums() = default;

  // Neurons that share their patches: a group's, or all of a depthwise layer.
  virtual size_t neurons_per_pass() const = 0;
  // The cost of one weight at one position, as a share of a float multiplication.
  virtual size_t weights_per_product() const = 0;

  virtual const void* read_image(BinaryImage x) const = 0;
  virtual const void* gather_patches(const void* image, const Band& band, size_t pass) const = 0;
  // Writes [position][kBinaryChunk] for neurons `first` up to `first + count` of the pass.
  virtual void sum(const void* patches, const Band& band, size_t pass, size_t first, size_t count, float* to) const = 0;
};

// The description must outlive the result.
std::unique_ptr<PatchSums> make_packed_sums(const KernelTable&, const BinaryDescription&, const uint8_t* weight);
std::unique_ptr<PatchSums> make_real_sums(const KernelTable&, const BinaryDescription&, const uint8_t* weight);

inline bool is_depthwise(const BinaryDescription& layer) {
  return layer.groups > 1 && layer.groups == layer.channels && layer.groups == layer.neurons;
}

inline int sign_at(const BinaryDescription& layer, const uint8_t* weight, size_t neuron, size_t index) {
  return weight[neuron * ((layer.weights_per_neuron() + 7) / 8) + index / 8] >> index % 8 & 1 ? 1 : -1;
}

}  // namespace mamdeploy
