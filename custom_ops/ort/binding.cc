#include "ort/binding.h"

#include <cstring>
#include <stdexcept>

namespace mamdeploy::ort {
namespace {

std::string format(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

void require_attribute(OrtStatus* status, const char* name) {
  if (status == nullptr) return;
  api.ReleaseStatus(status);
  throw std::invalid_argument(std::string("the attribute ") + name + " is missing, or has the wrong type or length");
}

int64_t in_range(const char* name, int64_t value, int64_t least, int64_t most) {
  if (least <= value && value <= most) return value;
  throw std::invalid_argument(std::string(name) + " must be between " + std::to_string(least) + " and " +
                              std::to_string(most) + ", not " + std::to_string(value));
}

}  // namespace

Api api;

void bind_api(const OrtApi* table) {
  const auto* slots = reinterpret_cast<const char*>(table);
#define MAMDEPLOY_BIND(slot, name, result, parameters) \
  std::memcpy(&api.name, slots + slot * sizeof api.name, sizeof api.name);
  MAMDEPLOY_ORT_FUNCTIONS(MAMDEPLOY_BIND)
#undef MAMDEPLOY_BIND
}

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, void (*)(OrtStatus*)> owner(status, api.ReleaseStatus);
  throw std::runtime_error(api.GetErrorMessage(status));
}

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

Tensor::Tensor(const OrtValue* value) {
  require(value != nullptr, "an input is missing");
  OrtTensorTypeAndShapeInfo* info;
  check(api.GetTensorTypeAndShape(value, &info));
  const std::unique_ptr<OrtTensorTypeAndShapeInfo, void (*)(OrtTensorTypeAndShapeInfo*)> owner(
      info, api.ReleaseTensorTypeAndShapeInfo);
  size_t rank;
  check(api.GetDimensionsCount(info, &rank));
  shape_.resize(rank);
  if (rank > 0) check(api.GetDimensions(info, shape_.data(), rank));
  check(api.GetTensorElementType(info, &type_));
  check(api.GetTensorMutableData(const_cast<OrtValue*>(value), &data_));
}

size_t element_count(const Shape& shape) {
  size_t size = 1;
  for (int64_t axis : shape) size *= axis;
  return size;
}

void Tensor::require_length(const char* role, size_t length, bool or_one) const {
  if (shape_.size() == 1 && (size() == length || (or_one && size() == 1))) return;
  throw std::invalid_argument(std::string(role) + " has shape " + format(shape_) +
                              (or_one ? ", not [1] or [" : ", not [") + std::to_string(length) + "]");
}

Shape Tensor::layer_output_shape(size_t inputs, size_t neurons) const {
  if (shape_.empty() || static_cast<size_t>(shape_.back()) != inputs) {
    throw std::invalid_argument("x has shape " + format(shape_) + ", but the weights take " + std::to_string(inputs) +
                                " inputs");
  }
  Shape output = shape_;
  output.back() = neurons;
  return output;
}

std::string Node::name() const {
  size_t size = 0;
  check(api.KernelInfo_GetNodeName(info_, nullptr, &size));
  std::string name(size, '\0');
  check(api.KernelInfo_GetNodeName(info_, name.data(), &size));
  return name.c_str();
}

int64_t Node::attribute(const char* name, int64_t least, int64_t most) const {
  int64_t value;
  require_attribute(api.KernelInfoGetAttribute_int64(info_, name, &value), name);
  return in_range(name, value, least, most);
}

Shape Node::attributes(const char* name, size_t length, int64_t least, int64_t most) const {
  // Entries that the attribute lacks stay out of range.
  Shape values(length, least - 1);
  require_attribute(api.KernelInfoGetAttributeArray_int64(info_, name, values.data(), &length), name);
  for (int64_t value : values) in_range(name, value, least, most);
  return values;
}

std::optional<std::vector<Tensor>> Node::constants(size_t first, size_t end) const {
  std::vector<Tensor> tensors;
  for (size_t index = first; index < end; ++index) {
    int is_constant = 0;
    const OrtValue* value = nullptr;
    check(api.KernelInfoGetConstantInput_tensor(info_, index, &is_constant, &value));
    if (!is_constant) return std::nullopt;
    tensors.emplace_back(value);
  }
  return tensors;
}

Tensor Call::input(size_t index) const {
  const OrtValue* value = nullptr;
  check(api.KernelContext_GetInput(context_, index, &value));
  return Tensor(value);
}

std::vector<Tensor> Call::inputs(size_t first, size_t end) const {
  std::vector<Tensor> tensors;
  for (size_t index = first; index < end; ++index) tensors.push_back(input(index));
  return tensors;
}

void* Call::allocate_output(const Shape& shape) const {
  OrtValue* value = nullptr;
  check(api.KernelContext_GetOutput(context_, 0, shape.data(), shape.size(), &value));
  require(value != nullptr, "the output is missing");
  void* data;
  check(api.GetTensorMutableData(value, &data));
  return data;
}

void Call::run(void (*share)(void*, size_t), size_t shares, void* context) const {
  check(api.KernelContext_ParallelFor(context_, share, shares, 0, context));
}

}  // namespace mamdeploy::ort
