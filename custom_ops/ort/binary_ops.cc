// BinaryGemm, BinaryConv and BinaryMaxPool.
#include <cmath>

#include "kernels/binary_layer.h"
#include "kernels/memory.h"
#include "ort/binding.h"

namespace mamdeploy::ort {
namespace {

// Sums of so many ±1 are still exact in float32.
constexpr int64_t kMostWeightsPerNeuron = 1 << 24;

Windows read_windows(const Node& node, const char* shape, const char* strides, const char* pads) {
  const Shape size = node.attributes(shape, 2, 1, Window::kLargest),
              step = node.attributes(strides, 2, 1, Window::kLargest);
  const Shape pad = node.attributes(pads, 4, 0, Window::kLargest);
  return {{size[0], step[0], 1, pad[0], pad[2]}, {size[1], step[1], 1, pad[1], pad[3]}};
}

Windows read_pool(const Node& node) {
  const Windows pool = read_windows(node, "pool_shape", "pool_strides", "pool_pads");
  for (const Window& axis : {pool.down, pool.across}) {
    require(std::max(axis.before, axis.after) < axis.size, "pool_pads must be less than pool_shape");
  }
  return pool;
}

BinaryDescription describe(const Node& node, bool convolution) {
  BinaryDescription layer{};
  layer.binarize = node.attribute("binarize", -1, 1);
  layer.channels = node.attribute(convolution ? "channels" : "inputs", 1, kMostWeightsPerNeuron);
  if (!convolution) return layer;
  layer.groups = node.attribute("group", 1, layer.channels);
  layer.pad_value = node.attribute("pad_value", -1, 1);
  layer.x_channels_last = node.attribute("x_channels_last", 0, 1);
  layer.y_channels_last = node.attribute("y_channels_last", 0, 1);
  layer.kernel = read_windows(node, "kernel_shape", "strides", "pads");
  const Shape dilations = node.attributes("dilations", 2, 1, Window::kLargest);
  layer.kernel.down.dilation = dilations[0], layer.kernel.across.dilation = dilations[1];
  layer.pool = read_pool(node);
  require(layer.channels % layer.groups == 0, "group must divide channels");
  require(layer.weights_per_neuron() <= kMostWeightsPerNeuron, "a neuron may have at most 2^24 weights");
  return layer;
}

class BinaryKernel final : public Kernel {
 public:
  BinaryKernel(const Node& node, bool convolution)
      : kernels_(choose_table()), convolution_(convolution), attributes_(describe(node, convolution)) {
    if (const auto constants = node.constants(1, 4)) layer_ = make_layer(*constants);
  }

  void run(const Call& call) const override {
    const auto temporary = layer_ ? nullptr : make_layer(call.inputs(1, 4));
    const BinaryLayer& layer = layer_ ? *layer_ : *temporary;
    const int64_t channels = attributes_.channels, neurons = layer.description().neurons;
    const Tensor x = call.input(0);
    const bool int8 = x.type() == kInt8;
    require(!int8 || attributes_.binarize != 0, "x is int8, so binarize cannot be 0");
    const void* values = int8 ? static_cast<const void*>(x.data<int8_t>()) : x.data<float>();
    if (!convolution_) {
      void* y = call.output<void>(x.layer_output_shape(channels, neurons));
      return layer.multiply(values, int8, x.size() / channels, y, call);
    }
    const Shape& shape = x.shape();
    const bool last = attributes_.x_channels_last;
    require(shape.size() == 4 && shape[last ? 3 : 1] == channels,
            "x must have rank 4, and the channels that the attribute gives");
    const Extent input{shape[last ? 1 : 2], shape[last ? 2 : 3]}, output = layer.output_extent(input);
    void* y = call.output<void>(attributes_.y_channels_last ? Shape{shape[0], output.height, output.width, neurons}
                                                            : Shape{shape[0], neurons, output.height, output.width});
    layer.convolve({values, int8, input}, shape[0], y, call);
  }

 private:
  // From the inputs after x.
  std::unique_ptr<BinaryLayer> make_layer(const std::vector<Tensor>& tensors) const {
    BinaryDescription layer = attributes_;
    const Tensor &weight = tensors[0], &scale = tensors[1];
    const int64_t row_bytes = divide_up(layer.weights_per_neuron(), 8);
    require(weight.shape().size() == 2 && weight.shape()[0] > 0 && weight.shape()[1] == row_bytes,
            "weight must have a row for each neuron, of a bit for each of its inputs");
    layer.neurons = weight.shape()[0];
    require(layer.neurons % layer.groups == 0, "group must divide the number of neurons");
    layer.threshold = scale.type() == kInt8;
    layer.scale = layer.threshold ? scale.copy<float, int8_t>("scale", layer.neurons)
                                  : scale.copy<float, float>("scale", layer.neurons);
    layer.offset = tensors[2].copy<float, float>("offset", layer.neurons);
    const auto is_sign = [](float value) { return std::fabs(value) == 1; };
    require(!layer.threshold || std::all_of(layer.scale.begin(), layer.scale.end(), is_sign),
            "an int8 scale must hold only -1 and 1");
    return std::make_unique<BinaryLayer>(kernels_, std::move(layer), weight.data<uint8_t>());
  }

  const KernelTable& kernels_;
  bool convolution_;
  BinaryDescription attributes_;
  std::unique_ptr<BinaryLayer> layer_;
};

class MaxPoolKernel final : public Kernel {
 public:
  explicit MaxPoolKernel(const Node& node) : kernels_(choose_table()), pool_(read_pool(node)) {}

  void run(const Call& call) const override {
    const Tensor x = call.input(0);
    const Shape& shape = x.shape();
    require(shape.size() == 4, "x must have rank 4");
    const Extent input{shape[1], shape[2]}, output = pool_.outputs(input);
    int8_t* y = call.output<int8_t>({shape[0], output.height, output.width, shape[3]});
    if (x.size() > 0) max_pool(kernels_, pool_, x.data<int8_t>(), shape[0], input, shape[3], y, call);
  }

 private:
  const KernelTable& kernels_;
  Windows pool_;
};

}  // namespace

void add_binary_ops(std::vector<OpDefinition>& ops) {
  for (const bool convolution : {false, true}) {
    const auto create = [convolution](const Node& node) { return std::make_unique<BinaryKernel>(node, convolution); };
    for (const ElementType x : {kFloat, kInt8}) {
      for (const ElementType y : {kFloat, kInt8}) {
        ops.push_back({convolution ? "BinaryConv" : "BinaryGemm", {x, kUint8, y, kFloat}, y, create});
      }
    }
  }
  ops.push_back(
      {"BinaryMaxPool", {kInt8}, kInt8, [](const Node& node) { return std::make_unique<MaxPoolKernel>(node); }});
}

}  // namespace mamdeploy::ort
