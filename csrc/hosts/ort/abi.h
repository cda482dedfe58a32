// The few parts of onnxruntime's C ABI that the library calls, so that building needs none of its headers.
// Its function table only ever grows, so a slot's index is stable. tests/native/check_abi.cpp compares all of this
// with the real header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo::ort {

// The first with KernelContext_ParallelFor: onnxruntime 1.17.
constexpr uint32_t kApiVersion = 17;
constexpr uint32_t kNewerApiVersion = 24;

struct Status;
struct Value;
struct TensorInfo;
struct KernelInfo;
struct KernelContext;
struct Logger;
struct SessionOptions;
struct Domain;
struct Api;  // An array of function pointers.

enum ErrorCode : int32_t { kInvalidArgument = 2 };
enum ElementType : int32_t { kUndefined = 0 };
enum Arity : int32_t { kOptional = 1, kVariadic = 2 };
enum MemoryType : int32_t { kDefaultMemory = 0 };

struct ApiBase {
  const Api* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

struct CustomOp {
  uint32_t version;
  void* CreateKernel;
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  ElementType (*GetInputType)(const CustomOp*, size_t);
  size_t (*GetInputTypeCount)(const CustomOp*);
  ElementType (*GetOutputType)(const CustomOp*, size_t);
  size_t (*GetOutputTypeCount)(const CustomOp*);
  void* KernelCompute;
  void (*KernelDestroy)(void* kernel);
  Arity (*GetInputCharacteristic)(const CustomOp*, size_t);
  Arity (*GetOutputCharacteristic)(const CustomOp*, size_t);
  MemoryType (*GetInputMemoryType)(const CustomOp*, size_t);
  int (*GetVariadicInputMinArity)(const CustomOp*);
  int (*GetVariadicInputHomogeneity)(const CustomOp*);
  int (*GetVariadicOutputMinArity)(const CustomOp*);
  int (*GetVariadicOutputHomogeneity)(const CustomOp*);
  Status* (*CreateKernelV2)(const CustomOp*, const Api*, const KernelInfo*, void** kernel);
  Status* (*KernelComputeV2)(void* kernel, KernelContext*);
  void* InferOutputShapeFn;
  int (*GetStartVersion)(const CustomOp*);
  int (*GetEndVersion)(const CustomOp*);
};

// Name, slot and type of each function.
// clang-format off
#define OCTAVO_ORT_FUNCTIONS(X) \
  X(CreateStatus, 0, Status*(ErrorCode, const char*)) \
  X(GetErrorMessage, 2, const char*(const Status*)) \
  X(CreateCustomOpDomain, 26, Status*(const char*, Domain**)) \
  X(CustomOpDomain_Add, 27, Status*(Domain*, const CustomOp*)) \
  X(AddCustomOpDomain, 28, Status*(SessionOptions*, Domain*)) \
  X(GetTensorMutableData, 51, Status*(Value*, void**)) \
  X(GetTensorElementType, 60, Status*(const TensorInfo*, ElementType*)) \
  X(GetDimensionsCount, 61, Status*(const TensorInfo*, size_t*)) \
  X(GetDimensions, 62, Status*(const TensorInfo*, int64_t*, size_t)) \
  X(GetTensorTypeAndShape, 65, Status*(const Value*, TensorInfo**)) \
  X(KernelInfoGetAttribute_float, 85, Status*(const KernelInfo*, const char*, float*)) \
  X(KernelInfoGetAttribute_int64, 86, Status*(const KernelInfo*, const char*, int64_t*)) \
  X(KernelInfoGetAttribute_string, 87, Status*(const KernelInfo*, const char*, char*, size_t*)) \
  X(KernelContext_GetInputCount, 88, Status*(const KernelContext*, size_t*)) \
  X(KernelContext_GetOutputCount, 89, Status*(const KernelContext*, size_t*)) \
  X(KernelContext_GetInput, 90, Status*(const KernelContext*, size_t, const Value**)) \
  X(KernelContext_GetOutput, 91, Status*(KernelContext*, size_t, const int64_t*, size_t, Value**)) \
  X(ReleaseStatus, 93, void(Status*)) \
  X(ReleaseTensorTypeAndShapeInfo, 99, void(TensorInfo*)) \
  X(AddSessionConfigEntry, 130, Status*(SessionOptions*, const char*, const char*)) \
  X(KernelInfoGetAttributeArray_float, 162, Status*(const KernelInfo*, const char*, float*, size_t*)) \
  X(KernelInfoGetAttributeArray_int64, 163, Status*(const KernelInfo*, const char*, int64_t*, size_t*)) \
  X(HasSessionConfigEntry, 237, Status*(const SessionOptions*, const char*, int*)) \
  X(KernelInfo_GetInputCount, 230, Status*(const KernelInfo*, size_t*)) \
  X(KernelInfo_GetNodeName, 244, Status*(const KernelInfo*, char*, size_t*)) \
  X(KernelInfo_GetLogger, 245, Status*(const KernelInfo*, const Logger**)) \
  X(KernelInfoGetConstantInput_tensor, 249, Status*(const KernelInfo*, size_t, int*, const Value**)) \
  X(KernelContext_ParallelFor, 274, Status*(const KernelContext*, void (*)(void*, size_t), size_t, size_t, void*))
// Those that a table has only from version kNewerApiVersion on.
#define OCTAVO_NEWER_ORT_FUNCTIONS(X) \
  X(GetTensorElementTypeAndShapeDataReference, 414, Status*(const Value*, ElementType*, const int64_t**, size_t*))
// clang-format on

template <class Function>
using Pointer = Function*;

struct Functions {
#define OCTAVO_DECLARE(name, slot, ...) Pointer<__VA_ARGS__> name;
  OCTAVO_ORT_FUNCTIONS(OCTAVO_DECLARE)
  OCTAVO_NEWER_ORT_FUNCTIONS(OCTAVO_DECLARE)  // Null in an older onnxruntime.
#undef OCTAVO_DECLARE

  static Functions from(const Api* api, uint32_t version) {
    void* const* slots = reinterpret_cast<void* const*>(api);
    Functions functions{};
#define OCTAVO_FETCH(name, slot, ...) functions.name = reinterpret_cast<Pointer<__VA_ARGS__>>(slots[slot]);
    OCTAVO_ORT_FUNCTIONS(OCTAVO_FETCH)
    if (version >= kNewerApiVersion) {
      OCTAVO_NEWER_ORT_FUNCTIONS(OCTAVO_FETCH)
    }
#undef OCTAVO_FETCH
    return functions;
  }
};

}  // namespace octavo::ort
