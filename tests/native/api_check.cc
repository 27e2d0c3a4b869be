// Compiles only if our declarations of onnxruntime's C API agree with its real header.
#include <onnxruntime_c_api.h>

#include <type_traits>

#define MAMDEPLOY_ORT_ENUM(name) name
#include "ort/api.h"

namespace ours = mamdeploy::ort;

// The real pointers are noexcept, which converts to ours and changes nothing about the call.
#define CHECK_FUNCTION(slot, name, result, parameters)           \
  static_assert(offsetof(OrtApi, name) == slot * sizeof(void*)); \
  static_assert(std::is_convertible_v<decltype(OrtApi::name), decltype(ours::Api::name)>);
MAMDEPLOY_ORT_FUNCTIONS(CHECK_FUNCTION)

#define CHECK_MEMBER(real, own, name)                         \
  static_assert(offsetof(real, name) == offsetof(own, name)); \
  static_assert(std::is_convertible_v<decltype(real::name), decltype(own::name)>);
#define CHECK_CALLBACK(name, result, parameters) CHECK_MEMBER(OrtCustomOp, ours::CustomOp, name)
MAMDEPLOY_ORT_CALLBACKS(CHECK_CALLBACK)
CHECK_MEMBER(OrtCustomOp, ours::CustomOp, version)
CHECK_MEMBER(OrtApiBase, ours::ApiBase, GetApi)
CHECK_MEMBER(OrtApiBase, ours::ApiBase, GetVersionString)

template <class... Enum>
constexpr bool kPassedAsInt = ((sizeof(Enum) == sizeof(int)) && ...);
static_assert(kPassedAsInt<ours::ErrorCode, ours::ElementType, ours::Characteristic, ours::MemoryType>);

static_assert(ours::kApiVersion <= ORT_API_VERSION);
static_assert(ours::kInvalidArgument == ORT_INVALID_ARGUMENT);
static_assert(ours::kFloat == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
static_assert(ours::kAnyType == ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED);
static_assert(ours::kUint8 == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8);
static_assert(ours::kInt8 == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8);
static_assert(ours::kUint16 == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16);
static_assert(ours::kInt16 == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16);
static_assert(ours::kInt32 == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32);
static_assert(ours::kRequired == INPUT_OUTPUT_REQUIRED);
static_assert(ours::kDefaultMemory == OrtMemTypeDefault);
