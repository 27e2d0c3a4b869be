// Runs an exported model on mamdeploy's kernels, through onnxruntime's C API. It reads one sample of raw float32
// values from stdin, and prints the first output. docs/runtimes.md says how to build it.
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_AXES = 8 };

static const OrtApi* ort;

static void check(OrtStatus* status) {
  if (status == NULL) return;
  fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
  exit(1);
}

static size_t count_of(const OrtValue* tensor) {
  OrtTensorTypeAndShapeInfo* info;
  size_t count;
  ONNXTensorElementDataType type;
  check(ort->GetTensorTypeAndShape(tensor, &info));
  check(ort->GetTensorShapeElementCount(info, &count));
  check(ort->GetTensorElementType(info, &type));
  ort->ReleaseTensorTypeAndShapeInfo(info);
  if (type != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) check(ort->CreateStatus(ORT_FAIL, "the output is not float32"));
  return count;
}

// A tensor of the first input's shape, with 1 for each dynamic axis.
static OrtValue* new_input(const OrtSession* session, OrtAllocator* allocator) {
  OrtTypeInfo* type;
  const OrtTensorTypeAndShapeInfo* info;
  int64_t shape[MOST_AXES];
  size_t rank;
  OrtValue* input;
  check(ort->SessionGetInputTypeInfo(session, 0, &type));
  check(ort->CastTypeInfoToTensorInfo(type, &info));
  check(ort->GetDimensionsCount(info, &rank));
  if (rank > MOST_AXES) check(ort->CreateStatus(ORT_FAIL, "the input has too many axes"));
  check(ort->GetDimensions(info, shape, rank));
  for (size_t axis = 0; axis < rank; axis++) shape[axis] = shape[axis] < 0 ? 1 : shape[axis];
  check(ort->CreateTensorAsOrtValue(allocator, shape, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  ort->ReleaseTypeInfo(type);
  return input;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s libmamdeploy_ops.so model.onnx < sample\n", argv[0]);
    return 2;
  }
  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (ort == NULL) return 1;

  OrtEnv* env;
  OrtSessionOptions* options;
  OrtSession* session;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "example", &env));
  check(ort->CreateSessionOptions(&options));
  // The only line that is special to mamdeploy. Without it, the file's standard ops run instead.
  check(ort->RegisterCustomOpsLibrary_V2(options, argv[1]));
  check(ort->CreateSession(env, argv[2], options, &session));

  OrtAllocator* allocator;
  char *input_name, *output_name;
  check(ort->GetAllocatorWithDefaultOptions(&allocator));
  check(ort->SessionGetInputName(session, 0, allocator, &input_name));
  check(ort->SessionGetOutputName(session, 0, allocator, &output_name));

  OrtValue *input = new_input(session, allocator), *output = NULL;
  float* values;
  check(ort->GetTensorMutableData(input, (void**)&values));
  if (fread(values, sizeof *values, count_of(input), stdin) != count_of(input)) {
    fprintf(stderr, "expected %zu floats on stdin\n", count_of(input));
    return 1;
  }
  check(ort->Run(session, NULL, (const char**)&input_name, (const OrtValue**)&input, 1, (const char**)&output_name, 1,
                 &output));
  check(ort->GetTensorMutableData(output, (void**)&values));
  for (size_t i = 0, count = count_of(output); i < count; i++) printf("%.9g\n", values[i]);

  ort->ReleaseValue(output);
  ort->ReleaseValue(input);
  allocator->Free(allocator, output_name);
  allocator->Free(allocator, input_name);
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(env);
  return 0;
}
