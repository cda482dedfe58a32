// The library's one entry point, which offers every operator to onnxruntime in the domain ai.octavo.
//
// All are declared alike: optional inputs and any number of outputs, of any type. The model's value_info gives the
// types, and each operator checks them itself.
#include <algorithm>
#include <array>
#include <charconv>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "hosts/common/isa.h"
#include "hosts/ort/kernel.h"

#ifdef _WIN32
#define NOMINMAX
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#define OCTAVO_EXPORT __declspec(dllexport)
#else
#include <dlfcn.h>
#define OCTAVO_EXPORT __attribute__((visibility("default")))
#endif

namespace octavo::ort {
namespace {

// No exception may reach onnxruntime.
template <class Body>
Status* guarded(const Functions& api, const Body& body) noexcept try {
  body();
  return nullptr;
} catch (const std::exception& error) {
  return api.CreateStatus(kInvalidArgument, error.what());
}

struct Declaration : CustomOp {
  const OperatorDefinition* definition;
  Functions api;
};

const OperatorDefinition& definition_of(const CustomOp* op) { return *static_cast<const Declaration*>(op)->definition; }

Status* create_kernel(const CustomOp* op, const Api* /*table*/, const KernelInfo* info, void** kernel) {
  const Functions& api = static_cast<const Declaration*>(op)->api;
  return guarded(api, [&] { *kernel = new Kernel(definition_of(op), api, info); });
}

Status* compute(void* kernel, KernelContext* context) {
  const auto& node = *static_cast<const Kernel*>(kernel);
  return guarded(node.api(), [&] { node.compute(context); });
}

constexpr CustomOp kCommon{
    .version = kApiVersion,
    .CreateKernel = nullptr,
    .GetName = [](const CustomOp* op) { return definition_of(op).name; },
    .GetExecutionProviderType = [](const CustomOp*) { return "CPUExecutionProvider"; },
    .GetInputType = [](const CustomOp*, size_t) { return kUndefined; },
    .GetInputTypeCount = [](const CustomOp* op) -> size_t { return definition_of(op).input_count; },
    .GetOutputType = [](const CustomOp*, size_t) { return kUndefined; },
    .GetOutputTypeCount = [](const CustomOp*) -> size_t { return 1; },
    .KernelCompute = nullptr,
    .KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); },
    .GetInputCharacteristic = [](const CustomOp*, size_t) { return kOptional; },
    .GetOutputCharacteristic = [](const CustomOp*, size_t) { return kVariadic; },
    .GetInputMemoryType = [](const CustomOp*, size_t) { return kDefaultMemory; },
    .GetVariadicInputMinArity = [](const CustomOp*) { return 1; },
    .GetVariadicInputHomogeneity = [](const CustomOp*) { return 0; },
    .GetVariadicOutputMinArity = [](const CustomOp*) { return 1; },
    .GetVariadicOutputHomogeneity = [](const CustomOp*) { return 0; },
    .CreateKernelV2 = create_kernel,
    .KernelComputeV2 = compute,
    .InferOutputShapeFn = nullptr,
    .GetStartVersion = [](const CustomOp*) { return 1; },
    .GetEndVersion = [](const CustomOp*) { return INT32_MAX; },
};

// Sessions keep pointers into a domain, so each copy of onnxruntime in the process gets one that lasts for good.
Domain* domain_for(const Api* table, const Functions& api) {
  static std::mutex mutex;
  static auto& declarations = *new std::deque<Declaration>;
  static auto& domains = *new std::map<const Api*, Domain*>;
  const std::scoped_lock lock(mutex);
  if (const auto found = domains.find(table); found != domains.end()) return found->second;
  Domain* domain = nullptr;
  check(api, api.CreateCustomOpDomain("ai.octavo", &domain));
  for (const OperatorDefinition* const* definition = kOperators; *definition; ++definition) {
    check(api, api.CustomOpDomain_Add(domain, &declarations.emplace_back(Declaration{kCommon, *definition, api})));
  }
  return domains[table] = domain;
}

// Release 1.N has the table of version N, and asking for one that it lacks would print an error. Builds that call
// themselves 1.24.0 were made while version 24 was still growing, so their table may end before our slot.
uint32_t usable_version(std::string_view release) {
  std::array<uint32_t, 3> numbers{};
  for (uint32_t& number : numbers) {
    const char* end = std::from_chars(release.data(), release.data() + release.size(), number).ptr;
    release.remove_prefix(std::min<size_t>(end - release.data() + 1, release.size()));
  }
  return numbers >= std::array<uint32_t, 3>{1, kNewerApiVersion, 1} ? kNewerApiVersion : kApiVersion;
}

// onnxruntime unloads the library with the options that loaded it, which a session can outlive. On Linux, a flag of the
// linker prevents that.
void stay_loaded() {
#ifdef _WIN32
  HMODULE self = nullptr;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     reinterpret_cast<const char*>(&kCommon), &self);
#elif defined(__APPLE__)
  Dl_info self{};
  if (dladdr(&kCommon, &self) != 0) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
#endif
}

Status* register_ops(SessionOptions* options, const ApiBase* base) {
  stay_loaded();
  const uint32_t version = usable_version(base->GetVersionString());
  const Api* table = base->GetApi(version);
  if (!table) {
    // Only the table's first slot, CreateStatus, is certain to be there.
    const auto* first = reinterpret_cast<const decltype(Functions::CreateStatus)*>(base->GetApi(1));
    return (*first)(kInvalidArgument, "Octavo needs onnxruntime 1.17 or later");
  }
  const Functions api = Functions::from(table, version);
  return guarded(api, [&] {
    default_kernels();  // A wrong OCTAVO_ISA is reported now, and not by the first node.
    const auto has = [&](const std::string& key) {
      int found = 0;
      check(api, api.HasSessionConfigEntry(options, key.c_str(), &found));
      return found != 0;
    };
    // Adding a domain twice fails when the session is made, so leave a mark on the options. A copy of them may have the
    // mark and lack the domain. Entries cannot be removed, so octavo.register then adds MARK.cancelled, and the next
    // mark is MARK+.
    std::string mark = "octavo.registered";
    while (has(mark + ".cancelled")) mark += '+';
    if (has(mark)) return;
    check(api, api.AddCustomOpDomain(options, domain_for(table, api)));
    check(api, api.AddSessionConfigEntry(options, mark.c_str(), "1"));
  });
}

}  // namespace
}  // namespace octavo::ort

extern "C" OCTAVO_EXPORT octavo::ort::Status* RegisterCustomOps(octavo::ort::SessionOptions* options,
                                                                const octavo::ort::ApiBase* base) {
  return octavo::ort::register_ops(options, base);
}
