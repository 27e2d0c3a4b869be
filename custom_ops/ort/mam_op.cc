#include "kernels/mam_layer.h"
#include "ort/binding.h"

namespace mamdeploy::ort {
namespace {

constexpr size_t kInputs = 5;

// From the inputs after x.
MamParameters read_parameters(const std::vector<Tensor>& tensors, float least_output) {
  const Shape& shape = tensors[0].shape();
  require(shape.size() == 2 && tensors[0].size() > 0, "weight must have the shape [neurons, inputs], neither 0");
  require(shape[1] <= INT32_MAX, "a neuron may have at most 2^31 - 1 inputs");
  const size_t neurons = shape[0], inputs = shape[1];
  return {tensors[0].data<float>(),
          tensors[1].vector<float>("bias", neurons),
          tensors[2].vector<float>("max_start", neurons),
          tensors[3].vector<float>("min_start", neurons),
          neurons,
          inputs,
          least_output};
}

class MamKernel final : public Kernel {
 public:
  explicit MamKernel(const Node& node) : kernels_(choose_table()), least_output_(node.least_output()) {
    if (const auto constants = node.constants(1, kInputs)) {
      layer_.emplace(kernels_, read_parameters(*constants, least_output_), /*pack=*/true);
    }
  }

  void run(const Call& call) const override {
    if (layer_) return run(*layer_, call);
    run(MamLayer(kernels_, read_parameters(call.inputs(1, kInputs), least_output_), /*pack=*/false), call);
  }

 private:
  static void run(const MamLayer& layer, const Call& call) {
    const Tensor x = call.input(0);
    float* y = call.output<float>(x.layer_output_shape(layer.inputs(), layer.neurons()));
    layer.run(x.data<float>(), x.size() / layer.inputs(), y, call);
  }

  const KernelTable& kernels_;
  float least_output_;
  std::optional<MamLayer> layer_;
};

}  // namespace

OpDefinition mam_op() { return {"MAM", std::vector(kInputs, kFloat), kFloat, create<MamKernel>}; }

}  // namespace mamdeploy::ort
