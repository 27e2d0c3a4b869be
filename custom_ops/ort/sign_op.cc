#include "kernels/memory.h"
#include "kernels/table.h"
#include "ort/binding.h"

namespace mamdeploy::ort {
namespace {

class SignKernel final : public Kernel {
 public:
  explicit SignKernel(const Node& node) : kernels_(choose_table()), zero_(node.attribute("zero", -1, 1)) {
    require(zero_ != 0, "zero must be -1 or 1");
  }

  void run(const Call& call) const override {
    constexpr size_t kSlice = 1 << 14;
    const Tensor input = call.input(0);
    const float* x = input.data<float>();
    float* y = call.output<float>(input.shape());
    const size_t size = input.size();
    call.for_each(divide_up(size, kSlice), 2 * kSlice, [&](size_t slice) {
      const size_t first = slice * kSlice;
      kernels_.sign(x + first, std::min(kSlice, size - first), zero_ > 0, y + first);
    });
  }

 private:
  const KernelTable& kernels_;
  int64_t zero_;
};

}  // namespace

void add_sign_op(std::vector<OpDefinition>& ops) {
  ops.push_back({"Sign", {kFloat}, kFloat, [](const Node& node) { return std::make_unique<SignKernel>(node); }});
}

}  // namespace mamdeploy::ort
