// A MAM layer's weights, rearranged once for early exit.
#pragma once

#include <vector>

#include "kernels/memory.h"
#include "kernels/table.h"

namespace mamdeploy {

class MamWeights {
 public:
  // The weights must be finite.
  MamWeights(const KernelTable& kernels, const MamParameters& layer);

  const MamTile& tile(size_t index) const { return tiles_[index]; }
  const MamNeuron& neuron(size_t index) const { return neurons_[index]; }

 private:
  Buffer<float> weights_, per_neuron_, head_weights_;
  Buffer<uint32_t> head_indices_;
  Buffer<Entry> ranked_;
  std::vector<MamTile> tiles_;
  std::vector<MamNeuron> neurons_;
};

}  // namespace mamdeploy
