// Int8Add, which its body does in five passes over floats.
#include <cmath>

#include "kernels/memory.h"
#include "kernels/table.h"
#include "ort/binding.h"

namespace mamdeploy::ort {
namespace {

// Up to here, float32 holds the accumulator exactly.
constexpr int64_t kLargestWeight = 1 << 15;

Shape common_shape(Shape a, const Shape& b) {
  require(a.size() == b.size(), "a and b must have one rank");
  for (size_t axis = 0; axis < a.size(); ++axis) {
    require(a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1, "a and b must have one shape");
    if (a[axis] == 1) a[axis] = b[axis];
  }
  return a;
}

// The elements of `x`, repeated in `storage` along its axes of size 1. A graph need not say which sizes will be 1.
const uint8_t* expanded(const Tensor& x, const Shape& shape, size_t size, std::vector<uint8_t>& storage) {
  const uint8_t* const from = x.data<uint8_t>();
  if (x.shape() == shape) return from;
  storage.assign(from, from + x.size());
  size_t run = 1;
  for (size_t axis = shape.size(); axis-- > 0 && storage.size() < size; run *= shape[axis]) {
    if (x.shape()[axis] == shape[axis]) continue;
    std::vector<uint8_t> wider(storage.size() * shape[axis]);
    for (size_t i = 0; i < wider.size() / run; ++i) std::copy_n(&storage[i / shape[axis] * run], run, &wider[i * run]);
    storage.swap(wider);
  }
  return storage.data();
}

class AddKernel final : public Kernel {
 public:
  explicit AddKernel(const Node& node)
      : kernels_(choose_table()),
        y_zero_(node.attribute("y_zero", 0, 255)),
        least_output_(node.attribute("relu", 0, 1) ? 0.0f : -INFINITY) {
    const int64_t a = node.attribute("a_weight", -kLargestWeight, kLargestWeight);
    const int64_t b = node.attribute("b_weight", -kLargestWeight, kLargestWeight);
    const int64_t start = -a * node.attribute("a_zero", 0, 255) - b * node.attribute("b_zero", 0, 255);
    sum_ = {static_cast<float>(a), static_cast<float>(b), static_cast<float>(start)};
  }

  void run(const Call& call) const override {
    constexpr size_t kSlice = 1 << 14;
    const Tensor first = call.input(0), second = call.input(1), scale = call.input(2);
    require(scale.shape().empty() && std::isfinite(*scale.data<float>()), "scale must be a finite scalar");
    const Epilogue epilogue{nullptr, scale.data<float>(), least_output_, y_zero_};
    const Shape shape = common_shape(first.shape(), second.shape());
    uint8_t* const y = call.output<uint8_t>(shape);
    const size_t size = element_count(shape);
    std::vector<uint8_t> a_storage, b_storage;
    const uint8_t *a = expanded(first, shape, size, a_storage), *b = expanded(second, shape, size, b_storage);
    call.for_each(divide_up(size, kSlice), 4 * kSlice, [&](size_t slice) {
      const size_t at = slice * kSlice;
      kernels_.add_bytes(sum_, epilogue, a + at, b + at, std::min(kSlice, size - at), y + at);
    });
  }

 private:
  const KernelTable& kernels_;
  int32_t y_zero_;
  float least_output_;
  WeightedSum sum_;
};

}  // namespace

void add_int8_add_op(std::vector<OpDefinition>& ops) {
  const auto create = [](const Node& node) { return std::make_unique<AddKernel>(node); };
  ops.push_back({"Int8Add", {kUint8, kUint8, kFloat}, kUint8, create});
}

}  // namespace mamdeploy::ort
