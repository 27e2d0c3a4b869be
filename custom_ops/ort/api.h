// The part of onnxruntime's C API that this library uses.
//
// No PyPI package ships onnxruntime's headers, but its function table is append-only, so these slots never
// move. tests/native/api_check.cc holds every declaration here to the real header.
#pragma once

#include <cstddef>
#include <cstdint>

struct OrtApi;
struct OrtCustomOp;
struct OrtCustomOpDomain;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtSessionOptions;
struct OrtShapeInferContext;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtValue;

namespace mamdeploy::ort {

// The first version with ParallelFor and with callbacks that return a status.
constexpr uint32_t kApiVersion = 17;

// C enums, which have the size of an int. The check against the real header supplies the real types.
#ifndef MAMDEPLOY_ORT_ENUM
#define MAMDEPLOY_ORT_ENUM(name) int
#endif
using ErrorCode = MAMDEPLOY_ORT_ENUM(OrtErrorCode);
using ElementType = MAMDEPLOY_ORT_ENUM(ONNXTensorElementDataType);
using Characteristic = MAMDEPLOY_ORT_ENUM(OrtCustomOpInputOutputCharacteristic);
using MemoryType = MAMDEPLOY_ORT_ENUM(OrtMemType);

constexpr auto kInvalidArgument = ErrorCode(2);
constexpr auto kAnyType = ElementType(0), kFloat = ElementType(1), kUint8 = ElementType(2), kInt8 = ElementType(3),
               kUint16 = ElementType(4), kInt16 = ElementType(5), kInt32 = ElementType(6);
constexpr auto kRequired = Characteristic(0);
constexpr auto kDefaultMemory = MemoryType(0);

// X(slot, name, result, parameters)
#define MAMDEPLOY_ORT_FUNCTIONS(X)                                                                              \
  X(0, CreateStatus, OrtStatus*, (ErrorCode, const char*))                                                      \
  X(2, GetErrorMessage, const char*, (const OrtStatus*))                                                        \
  X(26, CreateCustomOpDomain, OrtStatus*, (const char*, OrtCustomOpDomain**))                                   \
  X(27, CustomOpDomain_Add, OrtStatus*, (OrtCustomOpDomain*, const OrtCustomOp*))                               \
  X(28, AddCustomOpDomain, OrtStatus*, (OrtSessionOptions*, OrtCustomOpDomain*))                                \
  X(51, GetTensorMutableData, OrtStatus*, (OrtValue*, void**))                                                  \
  X(60, GetTensorElementType, OrtStatus*, (const OrtTensorTypeAndShapeInfo*, ElementType*))                     \
  X(61, GetDimensionsCount, OrtStatus*, (const OrtTensorTypeAndShapeInfo*, size_t*))                            \
  X(62, GetDimensions, OrtStatus*, (const OrtTensorTypeAndShapeInfo*, int64_t*, size_t))                        \
  X(65, GetTensorTypeAndShape, OrtStatus*, (const OrtValue*, OrtTensorTypeAndShapeInfo**))                      \
  X(86, KernelInfoGetAttribute_int64, OrtStatus*, (const OrtKernelInfo*, const char*, int64_t*))                \
  X(90, KernelContext_GetInput, OrtStatus*, (const OrtKernelContext*, size_t, const OrtValue**))                \
  X(91, KernelContext_GetOutput, OrtStatus*, (OrtKernelContext*, size_t, const int64_t*, size_t, OrtValue**))   \
  X(93, ReleaseStatus, void, (OrtStatus*))                                                                      \
  X(99, ReleaseTensorTypeAndShapeInfo, void, (OrtTensorTypeAndShapeInfo*))                                      \
  X(163, KernelInfoGetAttributeArray_int64, OrtStatus*, (const OrtKernelInfo*, const char*, int64_t*, size_t*)) \
  X(244, KernelInfo_GetNodeName, OrtStatus*, (const OrtKernelInfo*, char*, size_t*))                            \
  X(249, KernelInfoGetConstantInput_tensor, OrtStatus*, (const OrtKernelInfo*, size_t, int*, const OrtValue**)) \
  X(274, KernelContext_ParallelFor, OrtStatus*,                                                                 \
    (const OrtKernelContext*, void (*)(void*, size_t), size_t, size_t, void*))

struct Api {
#define MAMDEPLOY_DECLARE(slot, name, result, parameters) result(*name) parameters;
  MAMDEPLOY_ORT_FUNCTIONS(MAMDEPLOY_DECLARE)
#undef MAMDEPLOY_DECLARE
};

struct ApiBase {
  const OrtApi* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

// X(name, result, parameters), in the order of OrtCustomOp.
#define MAMDEPLOY_ORT_CALLBACKS(X)                                                                 \
  X(CreateKernel, void*, (const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*))                \
  X(GetName, const char*, (const OrtCustomOp*))                                                    \
  X(GetExecutionProviderType, const char*, (const OrtCustomOp*))                                   \
  X(GetInputType, ElementType, (const OrtCustomOp*, size_t))                                       \
  X(GetInputTypeCount, size_t, (const OrtCustomOp*))                                               \
  X(GetOutputType, ElementType, (const OrtCustomOp*, size_t))                                      \
  X(GetOutputTypeCount, size_t, (const OrtCustomOp*))                                              \
  X(KernelCompute, void, (void*, OrtKernelContext*))                                               \
  X(KernelDestroy, void, (void*))                                                                  \
  X(GetInputCharacteristic, Characteristic, (const OrtCustomOp*, size_t))                          \
  X(GetOutputCharacteristic, Characteristic, (const OrtCustomOp*, size_t))                         \
  X(GetInputMemoryType, MemoryType, (const OrtCustomOp*, size_t))                                  \
  X(GetVariadicInputMinArity, int, (const OrtCustomOp*))                                           \
  X(GetVariadicInputHomogeneity, int, (const OrtCustomOp*))                                        \
  X(GetVariadicOutputMinArity, int, (const OrtCustomOp*))                                          \
  X(GetVariadicOutputHomogeneity, int, (const OrtCustomOp*))                                       \
  X(CreateKernelV2, OrtStatus*, (const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*, void**)) \
  X(KernelComputeV2, OrtStatus*, (void*, OrtKernelContext*))                                       \
  X(InferOutputShapeFn, OrtStatus*, (const OrtCustomOp*, OrtShapeInferContext*))                   \
  X(GetStartVersion, int, (const OrtCustomOp*))                                                    \
  X(GetEndVersion, int, (const OrtCustomOp*))

struct CustomOp {
  uint32_t version;
#define MAMDEPLOY_DECLARE(name, result, parameters) result(*name) parameters;
  MAMDEPLOY_ORT_CALLBACKS(MAMDEPLOY_DECLARE)
#undef MAMDEPLOY_DECLARE
};

}  // namespace mamdeploy::ort
