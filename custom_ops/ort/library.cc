// The library's entry points. No exception crosses them.
#include <cstdio>
#include <cstring>
#include <stdexcept>

#include "kernels/table.h"
#include "ort/binding.h"
#include "ort/entry_points.h"

namespace mamdeploy::ort {
namespace {

// onnxruntime passes each callback the address of `callbacks`, which leads back to the definition.
struct RegisteredOp {
  CustomOp callbacks;
  const OpDefinition* definition;
};

const OpDefinition& definition_of(const OrtCustomOp* op) {
  return *reinterpret_cast<const RegisteredOp*>(op)->definition;
}

template <class Action>
OrtStatus* status_of(Action action) {
  try {
    action();
    return nullptr;
  } catch (const std::bad_alloc&) {
    return api.CreateStatus(kInvalidArgument, "mamdeploy ran out of memory");
  } catch (const std::exception& error) {
    return api.CreateStatus(kInvalidArgument, error.what());
  }
}

OrtStatus* create_kernel(const OrtCustomOp* op, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
  return status_of([&] {
    const Node node(info);
    const OpDefinition& definition = definition_of(op);
    try {
      *kernel = definition.create(node).release();
    } catch (const std::invalid_argument& error) {
      // Errors of a run name their node already; these do not.
      throw std::invalid_argument(std::string(definition.name) + " node '" + node.name() + "': " + error.what());
    }
  });
}

CustomOp callbacks() {
  CustomOp op{};
  op.version = kApiVersion;
  op.GetName = [](const OrtCustomOp* self) { return definition_of(self).name; };
  op.GetExecutionProviderType = [](const OrtCustomOp*) { return "CPUExecutionProvider"; };
  op.GetInputType = [](const OrtCustomOp* self, size_t index) { return definition_of(self).inputs[index]; };
  op.GetInputTypeCount = [](const OrtCustomOp* self) { return definition_of(self).inputs.size(); };
  op.GetOutputType = [](const OrtCustomOp* self, size_t) { return definition_of(self).output; };
  op.GetOutputTypeCount = [](const OrtCustomOp*) { return size_t{1}; };
  op.GetInputCharacteristic = op.GetOutputCharacteristic = [](const OrtCustomOp*, size_t) { return kRequired; };
  op.GetInputMemoryType = [](const OrtCustomOp*, size_t) { return kDefaultMemory; };
  op.GetVariadicInputMinArity = op.GetVariadicOutputMinArity = [](const OrtCustomOp*) { return 1; };
  op.GetVariadicInputHomogeneity = op.GetVariadicOutputHomogeneity = [](const OrtCustomOp*) { return 1; };
  op.GetStartVersion = [](const OrtCustomOp*) { return 1; };
  op.GetEndVersion = [](const OrtCustomOp*) { return int{INT32_MAX}; };
  op.CreateKernelV2 = create_kernel;
  op.KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
    return status_of([&] { static_cast<const Kernel*>(kernel)->run(Call(context)); });
  };
  op.KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  return op;
}

// Sessions point into the domain and outlive their options, so it is built once and never released.
OrtCustomOpDomain* build_domain() {
  auto& definitions = *new std::vector<OpDefinition>;
  add_layer_ops(definitions);
  add_binary_ops(definitions);
  add_sign_op(definitions);
  add_int8_add_op(definitions);
  OrtCustomOpDomain* domain;
  check(api.CreateCustomOpDomain("ai.mamdeploy", &domain));
  for (const OpDefinition& definition : definitions) {
    const auto* op = new RegisteredOp{callbacks(), &definition};
    check(api.CustomOpDomain_Add(domain, reinterpret_cast<const OrtCustomOp*>(op)));
  }
  return domain;
}

}  // namespace

MAMDEPLOY_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const ApiBase* base) {
  const OrtApi* table = base->GetApi(kApiVersion);
  if (table == nullptr) {
    // CreateStatus is the first slot of every version.
    decltype(Api::CreateStatus) create_status;
    std::memcpy(&create_status, base->GetApi(1), sizeof create_status);
    return create_status(kInvalidArgument, "mamdeploy's kernels need onnxruntime 1.17 or later");
  }
  [[maybe_unused]] static const bool bound = (bind_api(table), true);
  return status_of([&] {
    static OrtCustomOpDomain* const domain = build_domain();
    check(api.AddCustomOpDomain(options, domain));
  });
}

// Writes the name of the instruction set that new sessions use and returns 0, or writes why there is none.
MAMDEPLOY_EXPORT int mamdeploy_instruction_set(char* text, size_t capacity) {
  return report_failure(text, capacity, [&] { std::snprintf(text, capacity, "%s", choose_table().name); });
}

}  // namespace mamdeploy::ort
