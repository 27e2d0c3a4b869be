// Fully connected layers of every kind, as the binding sees them.
#pragma once

#include <memory>
#include <vector>

#include "kernels/table.h"
#include "kernels/threads.h"

namespace mamdeploy {

// All but the weights. Whatever the epilogue points to must outlive the layer.
struct LayerDescription {
  bool mam;
  size_t neurons, inputs;
  std::vector<float> max_start, min_start;  // MAM only.
  Epilogue epilogue;
  int x_zero;

  bool int8() const { return epilogue.scale != nullptr; }
};

// Rows of weights with their columns. int8 weights are exact as floats.
struct SparseMatrix {
  std::vector<float> values;
  std::vector<int32_t> columns, row_lengths;
};

class Layer {
 public:
  Layer(const KernelTable& kernels, LayerDescription description) : kernels_(kernels), layer_(std::move(description)) {}
  Layer(const Layer&) = delete;
  virtual ~Layer() = default;

  const LayerDescription& description() const { return layer_; }

  // x is [samples][inputs], float or uint8, and y is [samples][neurons]. Safe to call from several threads.
  virtual void run(const void* x, size_t samples, void* y, const Threads& threads) const = 0;

 protected:
  void* output_row(void* y, size_t sample) const {
    const bool bytes = layer_.int8() && layer_.epilogue.y_zero >= 0;
    return static_cast<char*>(y) + sample * layer_.neurons * (bytes ? 1 : sizeof(float));
  }

  const KernelTable& kernels_;
  const LayerDescription layer_;
};

// These throw std::invalid_argument on inconsistent weights. Dense ones are [neurons][inputs] and must outlive
// the layer; only weights that are `reused` repay packing for early exit.
std::unique_ptr<Layer> make_mam_layer(const KernelTable&, LayerDescription, const float* weight, bool reused);
std::unique_ptr<Layer> make_int8_layer(const KernelTable&, LayerDescription, const int8_t* weight, bool reused);
std::unique_ptr<Layer> make_sparse_layer(const KernelTable&, LayerDescription, const SparseMatrix& weight);
// A float32 Gemm on the weights (weight - zero) * scale, each by neuron, that quantises its input at every run.
// Weights and zeros are int8, and there are at most 2^24 inputs.
std::unique_ptr<Layer> make_dynamic_layer(const KernelTable&, LayerDescription, const SparseMatrix& weight,
                                          const std::vector<float>& zero, const std::vector<float>& scale);

// Throws unless a neuron's sum stays within int32, given the sum of its weights' magnitudes.
void require_no_overflow(const LayerDescription& layer, size_t neuron, int64_t magnitudes);

}  // namespace mamdeploy
