// Compiles only if ort/abi.h agrees with onnxruntime's own header. There is nothing to run.
#include <onnxruntime_c_api.h>

#include <type_traits>

#include "hosts/ort/abi.h"

namespace octavo::ort {
namespace {

// One of our types, spelled with onnxruntime's.
template <class T>
struct Translate : std::type_identity<T> {};
template <class T>
using Real = Translate<T>::type;
template <class T>
struct Translate<T*> : std::type_identity<Real<T>*> {};
template <class T>
struct Translate<const T> : std::type_identity<const Real<T>> {};
template <class Result, class... Arguments>
struct Translate<Result(Arguments...)> : std::type_identity<Real<Result>(Real<Arguments>...)> {};

#define STANDS_FOR(ours, theirs) \
  template <>                    \
  struct Translate<ours> : std::type_identity<theirs> {}
STANDS_FOR(Status, OrtStatus);
STANDS_FOR(Value, OrtValue);
STANDS_FOR(TensorInfo, OrtTensorTypeAndShapeInfo);
STANDS_FOR(KernelInfo, OrtKernelInfo);
STANDS_FOR(KernelContext, OrtKernelContext);
STANDS_FOR(Logger, OrtLogger);
STANDS_FOR(SessionOptions, OrtSessionOptions);
STANDS_FOR(Domain, OrtCustomOpDomain);
STANDS_FOR(Api, OrtApi);
STANDS_FOR(CustomOp, OrtCustomOp);
STANDS_FOR(ErrorCode, OrtErrorCode);
STANDS_FOR(ElementType, ONNXTensorElementDataType);
STANDS_FOR(Arity, OrtCustomOpInputOutputCharacteristic);
STANDS_FOR(MemoryType, OrtMemType);

// The conversion lets onnxruntime's pointer be noexcept.
template <class Ours, class Theirs>
constexpr bool kSameType = sizeof(Ours) == sizeof(Theirs) && std::is_convertible_v<Theirs, Real<Ours>>;

static_assert(kNewerApiVersion <= ORT_API_VERSION);

#define CHECK_FUNCTION(name, slot, ...)                                   \
  static_assert(offsetof(OrtApi, name) == (slot) * sizeof(void*), #name); \
  static_assert(kSameType<Pointer<__VA_ARGS__>, decltype(OrtApi::name)>, #name);
OCTAVO_ORT_FUNCTIONS(CHECK_FUNCTION)
OCTAVO_NEWER_ORT_FUNCTIONS(CHECK_FUNCTION)

#define CHECK_VALUE(ours, theirs) static_assert(int{ours} == int{theirs} && kSameType<decltype(ours), decltype(theirs)>)
CHECK_VALUE(kInvalidArgument, ORT_INVALID_ARGUMENT);
CHECK_VALUE(kUndefined, ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED);
CHECK_VALUE(kOptional, INPUT_OUTPUT_OPTIONAL);
CHECK_VALUE(kVariadic, INPUT_OUTPUT_VARIADIC);
CHECK_VALUE(kDefaultMemory, OrtMemTypeDefault);

#define CHECK_OFFSET(Struct, member) static_assert(offsetof(Struct, member) == offsetof(Ort##Struct, member))
#define CHECK_MEMBER(Struct, member) \
  CHECK_OFFSET(Struct, member);      \
  static_assert(kSameType<decltype(Struct::member), decltype(Ort##Struct::member)>)
CHECK_MEMBER(ApiBase, GetApi);
CHECK_MEMBER(ApiBase, GetVersionString);
static_assert(sizeof(ApiBase) == sizeof(OrtApiBase));

CHECK_MEMBER(CustomOp, version);
CHECK_OFFSET(CustomOp, CreateKernel);
CHECK_MEMBER(CustomOp, GetName);
CHECK_MEMBER(CustomOp, GetExecutionProviderType);
CHECK_MEMBER(CustomOp, GetInputType);
CHECK_MEMBER(CustomOp, GetInputTypeCount);
CHECK_MEMBER(CustomOp, GetOutputType);
CHECK_MEMBER(CustomOp, GetOutputTypeCount);
CHECK_OFFSET(CustomOp, KernelCompute);
CHECK_MEMBER(CustomOp, KernelDestroy);
CHECK_MEMBER(CustomOp, GetInputCharacteristic);
CHECK_MEMBER(CustomOp, GetOutputCharacteristic);
CHECK_MEMBER(CustomOp, GetInputMemoryType);
CHECK_MEMBER(CustomOp, GetVariadicInputMinArity);
CHECK_MEMBER(CustomOp, GetVariadicInputHomogeneity);
CHECK_MEMBER(CustomOp, GetVariadicOutputMinArity);
CHECK_MEMBER(CustomOp, GetVariadicOutputHomogeneity);
CHECK_MEMBER(CustomOp, CreateKernelV2);
CHECK_MEMBER(CustomOp, KernelComputeV2);
CHECK_OFFSET(CustomOp, InferOutputShapeFn);
CHECK_MEMBER(CustomOp, GetStartVersion);
CHECK_MEMBER(CustomOp, GetEndVersion);
// Version 17 ends here.
static_assert(sizeof(CustomOp) == offsetof(OrtCustomOp, GetMayInplace));

}  // namespace
}  // namespace octavo::ort
