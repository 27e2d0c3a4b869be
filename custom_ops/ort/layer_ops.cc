// The fully connected ops: MAM or Gemm, dense or sparse, float32 or int8.
#include <cmath>

#include "kernels/layer.h"
#include "ort/binding.h"

namespace mamdeploy::ort {
namespace {

constexpr int64_t kMostSparseInputs = 1 << 24;

struct Variant {
  const char* name;
  bool mam, sparse, int8;
  // int8 weights between float32 tensors.
  bool dynamic = false;

  std::vector<ElementType> input_types(ElementType output) const {
    if (dynamic) return {kFloat, kInt8, kAnyType, kAnyType, kInt8, kFloat, kFloat};
    std::vector<ElementType> types{int8 ? kUint8 : kFloat, int8 ? kInt8 : kFloat};
    if (sparse) types.insert(types.end(), 2, kAnyType);
    types.push_back(int8 ? kInt32 : kFloat);
    if (mam) types.insert(types.end(), 2, int8 ? kInt16 : kFloat);
    if (int8) types.insert(types.end(), {kFloat, output});
    return types;
  }
};

constexpr Variant kVariants[] = {
    {"MAM", true, false, false},           {"SparseMAM", true, true, false},
    {"SparseGemm", false, true, false},    {"Int8MAM", true, false, true},
    {"Int8Gemm", false, false, true},      {"Int8SparseMAM", true, true, true},
    {"Int8SparseGemm", false, true, true}, {"DynamicSparseGemm", false, true, false, true},
};

std::vector<int32_t> read_indices(const Tensor& tensor, const char* role, size_t length) {
  if (tensor.type() == kUint8) return tensor.copy<int32_t, uint8_t>(role, length);
  if (tensor.type() == kUint16) return tensor.copy<int32_t, uint16_t>(role, length);
  return tensor.copy<int32_t, int32_t>(role, length);
}

class LayerKernel final : public Kernel {
 public:
  LayerKernel(const Variant& variant, const Node& node)
      : variant_(variant),
        kernels_(choose_table()),
        input_count_(variant.input_types(kFloat).size()),
        least_output_(!variant.dynamic && node.attribute("relu", 0, 1) ? 0.0f : -INFINITY),
        x_zero_(variant.int8 ? node.attribute("x_zero", 0, 255) : 0),
        sparse_inputs_(variant.sparse ? node.attribute("inputs", 1, kMostSparseInputs) : 0) {
    if (const auto constants = node.constants(1, input_count_)) layer_ = make_layer(*constants, /*reused=*/true);
  }

  void run(const Call& call) const override {
    const auto temporary = layer_ ? nullptr : make_layer(call.inputs(1, input_count_), /*reused=*/false);
    const Layer& layer = layer_ ? *layer_ : *temporary;
    const LayerDescription& description = layer.description();
    const Tensor x = call.input(0);
    const void* samples = variant_.int8 ? static_cast<const void*>(x.data<uint8_t>()) : x.data<float>();
    void* y = call.output<void>(x.layer_output_shape(description.inputs, description.neurons));
    layer.run(samples, x.size() / description.inputs, y, call);
  }

 private:
  // From the inputs after x.
  std::unique_ptr<Layer> make_layer(const std::vector<Tensor>& tensors, bool reused) const {
    const Tensor& weight = tensors[0];
    if (variant_.sparse) {
      const size_t stored = weight.size(), neurons = tensors[2].size();
      require(neurons > 0, "it has no neurons");
      const SparseMatrix matrix{variant_.int8 || variant_.dynamic ? weight.copy<float, int8_t>("values", stored)
                                                                  : weight.copy<float, float>("values", stored),
                                read_indices(tensors[1], "columns", stored),
                                read_indices(tensors[2], "row_lengths", neurons)};
      if (variant_.dynamic) {
        return make_dynamic_layer(kernels_, describe(&tensors[5], neurons, sparse_inputs_), matrix,
                                  tensors[3].broadcast<int8_t>("weight_zero", neurons),
                                  tensors[4].broadcast<float>("scale", neurons));
      }
      return make_sparse_layer(kernels_, describe(&tensors[3], neurons, sparse_inputs_), matrix);
    }
    const Shape& shape = weight.shape();
    require(shape.size() == 2 && weight.size() > 0, "weight must have the shape [neurons, inputs], neither 0");
    require(shape[1] <= INT32_MAX, "a neuron may have at most 2^31 - 1 inputs");
    LayerDescription description = describe(&tensors[1], shape[0], shape[1]);
    if (variant_.int8) return make_int8_layer(kernels_, std::move(description), weight.data<int8_t>(), reused);
    return make_mam_layer(kernels_, std::move(description), weight.data<float>(), reused);
  }

  // From the inputs after the weights.
  LayerDescription describe(const Tensor* next, size_t neurons, size_t inputs) const {
    const bool int8 = variant_.int8;
    LayerDescription layer{variant_.mam, neurons, inputs, {}, {}, {nullptr, nullptr, least_output_, -1}, x_zero_};
    const Tensor& bias = *next++;
    layer.epilogue.bias =
        int8 ? static_cast<const void*>(bias.vector<int32_t>("bias", neurons)) : bias.vector<float>("bias", neurons);
    if (variant_.mam) {
      const auto read = [&](const Tensor& start, const char* role) {
        return int8 ? start.broadcast<int16_t>(role, neurons) : start.broadcast<float>(role, neurons);
      };
      layer.max_start = read(*next++, "max_start");
      layer.min_start = read(*next++, "min_start");
    }
    if (int8) {
      layer.epilogue.scale = next[0].vector<float>("scale", neurons);
      require(kernels_.all_finite(layer.epilogue.scale, neurons), "scale holds NaN or infinity");
      require(next[1].shape().empty(), "y_zero must be a scalar");
      if (next[1].type() == kUint8) layer.epilogue.y_zero = *next[1].data<uint8_t>();
    }
    return layer;
  }

  const Variant& variant_;
  const KernelTable& kernels_;
  size_t input_count_;
  float least_output_;
  int x_zero_;
  size_t sparse_inputs_;
  std::unique_ptr<Layer> layer_;
};

}  // namespace

void add_layer_ops(std::vector<OpDefinition>& ops) {
  for (const Variant& variant : kVariants) {
    const auto create = [&variant](const Node& node) { return std::make_unique<LayerKernel>(variant, node); };
    ops.push_back({variant.name, variant.input_types(kFloat), kFloat, create});
    if (variant.int8) ops.push_back({variant.name, variant.input_types(kUint8), kUint8, create});
  }
}

}  // namespace mamdeploy::ort
