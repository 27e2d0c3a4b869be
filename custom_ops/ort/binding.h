// onnxruntime's C API as the ops see it: checked tensors, exceptions for errors, and its thread pool.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/threads.h"
#include "ort/api.h"

namespace mamdeploy::ort {

// Filled once, when the library is first registered.
extern Api api;
void bind_api(const OrtApi* table);

// Throws the message of a failed call.
void check(OrtStatus* status);
// Throws `message` unless the condition holds.
void require(bool condition, const char* message);

using Shape = std::vector<int64_t>;
size_t element_count(const Shape& shape);

template <class T>
inline constexpr ElementType kElementType = kAnyType;
template <>
inline constexpr ElementType kElementType<float> = kFloat;
template <>
inline constexpr ElementType kElementType<uint8_t> = kUint8;
template <>
inline constexpr ElementType kElementType<int8_t> = kInt8;
template <>
inline constexpr ElementType kElementType<uint16_t> = kUint16;
template <>
inline constexpr ElementType kElementType<int16_t> = kInt16;
template <>
inline constexpr ElementType kElementType<int32_t> = kInt32;

class Tensor {
 public:
  explicit Tensor(const OrtValue* value);

  const Shape& shape() const { return shape_; }
  size_t size() const { return element_count(shape_); }
  ElementType type() const { return type_; }

  template <class T>
  const T* data() const {
    require(type_ == kElementType<T>, "an input has the wrong element type");
    return static_cast<const T*>(data_);
  }

  // The elements, after checking that the tensor, which messages call `role`, is a vector of `length`.
  template <class T>
  const T* vector(const char* role, size_t length) const {
    require_length(role, length);
    return data<T>();
  }

  template <class To, class T>
  std::vector<To> copy(const char* role, size_t length) const {
    const T* elements = vector<T>(role, length);
    return std::vector<To>(elements, elements + length);
  }

  // `length` values, from a vector that holds either so many or one for all.
  template <class T>
  std::vector<float> broadcast(const char* role, size_t length) const {
    require_length(role, length, /*or_one=*/true);
    return size() == length ? std::vector<float>(data<T>(), data<T>() + length)
                            : std::vector<float>(length, *data<T>());
  }

  // The shape of a layer's output for this input, after checking that it ends in `inputs`.
  Shape layer_output_shape(size_t inputs, size_t neurons) const;

 private:
  void require_length(const char* role, size_t length, bool or_one = false) const;

  Shape shape_;
  ElementType type_;
  void* data_;
};

// A node, while its kernel is being created.
class Node {
 public:
  explicit Node(const OrtKernelInfo* info) : info_(info) {}

  std::string name() const;
  int64_t attribute(const char* name, int64_t least, int64_t most) const;
  Shape attributes(const char* name, size_t length, int64_t least, int64_t most) const;
  // Inputs `first` up to `end`, if all are constant. Their data lives as long as the session.
  std::optional<std::vector<Tensor>> constants(size_t first, size_t end) const;

 private:
  const OrtKernelInfo* info_;
};

// One execution of a node.
class Call final : public Threads {
 public:
  explicit Call(OrtKernelContext* context) : context_(context) {}

  Tensor input(size_t index) const;
  std::vector<Tensor> inputs(size_t first, size_t end) const;

  template <class T>
  T* output(const Shape& shape) const {
    return static_cast<T*>(allocate_output(shape));
  }

 private:
  void* allocate_output(const Shape& shape) const;
  void run(void (*share)(void*, size_t), size_t shares, void* context) const override;

  OrtKernelContext* context_;
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(const Call& call) const = 0;
};

struct OpDefinition {
  const char* name;
  std::vector<ElementType> inputs;
  ElementType output;
  std::function<std::unique_ptr<Kernel>(const Node&)> create;
};

// An op whose output type varies is added once for each, and an input of that type tells them apart.
void add_layer_ops(std::vector<OpDefinition>& ops);
void add_binary_ops(std::vector<OpDefinition>& ops);
void add_sign_op(std::vector<OpDefinition>& ops);
void add_int8_add_op(std::vector<OpDefinition>& ops);

}  // namespace mamdeploy::ort
