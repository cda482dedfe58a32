#include "hosts/ort/kernel.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <stdexcept>
#include <utility>

#include "hosts/common/isa.h"

namespace octavo::ort {
namespace {

bool succeeded(const Functions& api, Status* status) {
  if (status) api.ReleaseStatus(status);
  return status == nullptr;
}

class NodeAttributes final : public AttributeSource {
 public:
  NodeAttributes(const Functions& api, const KernelInfo* info) : api_(api), info_(info) {}

  Index get_int(const char* name, int64_t* value) const override {
    return succeeded(api_, api_.KernelInfoGetAttribute_int64(info_, name, value)) ? 1 : -1;
  }
  Index get_float(const char* name, float* value) const override {
    return succeeded(api_, api_.KernelInfoGetAttribute_float(info_, name, value)) ? 1 : -1;
  }
  Index get_ints(const char* name, int64_t* values, Index capacity) const override {
    return get_array(api_.KernelInfoGetAttributeArray_int64, name, values, capacity);
  }
  Index get_floats(const char* name, float* values, Index capacity) const override {
    return get_array(api_.KernelInfoGetAttributeArray_float, name, values, capacity);
  }
  Index get_text(const char* name, char* text, Index capacity) const override {
    const Index with_terminator = get_array(api_.KernelInfoGetAttribute_string, name, text, capacity);
    return with_terminator < 0 ? -1 : with_terminator - 1;
  }

 private:
  template <class Getter, class T>
  Index get_array(Getter getter, const char* name, T* values, Index capacity) const {
    size_t count = 0;
    if (!succeeded(api_, getter(info_, name, nullptr, &count))) return -1;
    if (count > 0 && std::cmp_less_equal(count, capacity)) check(api_, getter(info_, name, values, &count));
    return static_cast<Index>(count);
  }

  const Functions& api_;
  const KernelInfo* info_;
};

void set_shape(Tensor& tensor, const int64_t* dims, size_t rank) {
  if (rank > kMaxRank)
    throw std::invalid_argument("Octavo takes tensors of at most " + std::to_string(kMaxRank) + " axes");
  tensor.shape.rank = static_cast<int>(rank);
  std::copy_n(dims, rank, tensor.shape.dims);
}

// Before 1.24, onnxruntime gives a tensor's type and shape only in an object that it allocates.
void read_copied_shape(const Functions& api, const Value* value, ElementType& type, Tensor& tensor) {
  TensorInfo* raw = nullptr;
  check(api, api.GetTensorTypeAndShape(value, &raw));
  const std::unique_ptr<TensorInfo, Pointer<void(TensorInfo*)>> info(raw, api.ReleaseTensorTypeAndShapeInfo);
  size_t rank = 0;
  int64_t dims[kMaxRank];
  check(api, api.GetTensorElementType(raw, &type));
  check(api, api.GetDimensionsCount(raw, &rank));
  check(api, api.GetDimensions(raw, dims, std::min<size_t>(rank, kMaxRank)));
  set_shape(tensor, dims, rank);
}

// Describes the value in `tensor`. Also returns its data as a writable pointer, which outputs need.
void* view(const Functions& api, const Value* value, Tensor& tensor) {
  ElementType type{};
  if (api.GetTensorElementTypeAndShapeDataReference) {
    const int64_t* dims = nullptr;
    size_t rank = 0;
    check(api, api.GetTensorElementTypeAndShapeDataReference(value, &type, &dims, &rank));
    set_shape(tensor, dims, rank);
  } else {
    read_copied_shape(api, value, type, tensor);
  }
  void* data = nullptr;
  check(api, api.GetTensorMutableData(const_cast<Value*>(value), &data));
  tensor.type = static_cast<Type>(type);
  tensor.data = data;
  return data;
}

size_t bytes_of(const Tensor& tensor) { return tensor.shape.size() * size_of(tensor.type); }

bool overlap(const Tensor& a, const Tensor& b) {
  const auto first = reinterpret_cast<uintptr_t>(a.data), second = reinterpret_cast<uintptr_t>(b.data);
  return std::max(first, second) < std::min(first + bytes_of(a), second + bytes_of(b));
}

// Its methods are called from operators, which are built without exceptions, so none may throw.
class ContextHost final : public Host {
 public:
  ContextHost(const Functions& api, KernelContext* context, ScratchPool& scratch, PoolSize& pool_size,
              PreparedData<NativePlatform>& prepared)
      : api_(api), context_(context), scratch_(scratch), pool_size_(pool_size), prepared_(prepared) {}

  octavo::Status make_output(int index, Type type, const Shape& shape, void** data) override {
    return make_update(index, -1, type, shape, data);
  }

  octavo::Status make_update(int index, int updated, Type type, const Shape& shape, void** data) override try {
    size_t outputs = 0;
    check(api_, api_.KernelContext_GetOutputCount(context_, &outputs));
    int64_t dims[kMaxRank];
    std::copy_n(shape.dims, shape.rank, dims);
    Value* value = nullptr;
    if (std::cmp_less(index, outputs))
      check(api_, api_.KernelContext_GetOutput(context_, index, dims, shape.rank, &value));
    if (!value) return fail("output ", index, " is missing");
    Tensor declared;
    *data = view(api_, value, declared);
    if (declared.type != type) return fail("output ", index, " must be declared ", type, ", not ", declared.type);
    // A user may bind an output to an input's buffer, and operators go on reading after they have begun to write.
    const auto is_endangered = [&](const Tensor& input) {
      const bool is_updated = &input - inputs.data() == updated && input.data == *data && input.shape == shape;
      return input && !is_updated && overlap(input, declared);
    };
    if (std::ranges::any_of(inputs, is_endangered)) {
      Detour detour{*data, bytes_of(declared), {scratch_.lease(bytes_of(declared)), ScratchPool::release}};
      if (!detour.scratch) return fail("out of memory");
      *data = detours_.emplace_back(std::move(detour)).scratch.get();
    }
    return {};
  } catch (const std::exception& error) {
    return fail(error.what());
  }

  void parallel_for(Index tasks, Task task, void* context) override {
    struct Counted {
      PoolSize::Loop loop;
      Task task;
      void* context;
    } counted{{pool_size_, tasks}, task, context};
    const Task count_and_run = [](void* data, size_t index) {
      auto& inner = *static_cast<Counted*>(data);
      inner.loop.join();
      inner.task(inner.context, index);
    };
    if (!succeeded(api_, api_.KernelContext_ParallelFor(context_, count_and_run, tasks, 0, &counted)))
      parallel_for_failed = true;
  }
  [[nodiscard]] int threads() const override { return pool_size_.estimate(earlier_runs); }
  void* lease(Index bytes) override { return scratch_.lease(bytes); }
  void release(void* memory) override { ScratchPool::release(memory); }
  const void* prepare(const Preparation& preparation) override {
    // A process may run a model only once, so a first run prepares only what is small, or no larger than its input,
    // which that run alone pays for.
    const bool can_wait =
        earlier_runs == 0 && std::cmp_greater(preparation.bytes, std::max(kAlwaysPrepared, bytes_of(inputs[0])));
    return can_wait ? nullptr : prepared_.prepare(preparation);
  }

  void deliver_detours() const {
    for (const Detour& detour : detours_) std::memcpy(detour.output, detour.scratch.get(), detour.bytes);
  }

  std::span<const Tensor> inputs;  // One that the operator has replaced by a copy is safe to overwrite.
  uint64_t earlier_runs = 0;       // Of this node.
  bool parallel_for_failed = false;

 private:
  // An output that is computed in scratch memory, and copied to its place afterwards.
  struct Detour {
    void* output;
    size_t bytes;
    std::unique_ptr<void, Pointer<void(void*)>> scratch;
  };

  static constexpr size_t kAlwaysPrepared = size_t{64} << 10;

  std::vector<Detour> detours_;
  const Functions& api_;
  KernelContext* context_;
  ScratchPool& scratch_;
  PoolSize& pool_size_;
  PreparedData<NativePlatform>& prepared_;
};

std::string node_name(const Functions& api, const KernelInfo* info) {
  size_t size = 0;
  check(api, api.KernelInfo_GetNodeName(info, nullptr, &size));
  std::vector<char> name(size + 1);
  check(api, api.KernelInfo_GetNodeName(info, name.data(), &size));
  return name.data();
}

}  // namespace

void check(const Functions& api, Status* status) {
  if (!status) return;
  const std::unique_ptr<Status, Pointer<void(Status*)>> owner(status, api.ReleaseStatus);
  throw std::runtime_error(api.GetErrorMessage(status));
}

Kernel::Kernel(const OperatorDefinition& definition, const Functions& api, const KernelInfo* info)
    : definition_(definition),
      api_(api),
      kernels_(default_kernels()),
      label_(std::string("Octavo ") + definition.name + " '" + node_name(api, info) + "': "),
      state_(definition.state_bytes / sizeof(std::max_align_t) + 1) {
  raise_if_failed(configure(definition, NodeAttributes(api, info), state_.data()));
  // onnxruntime does not tell a node its session, but each session has a logger of its own.
  const Logger* logger = nullptr;
  session_ = SessionState::of(succeeded(api, api.KernelInfo_GetLogger(info, &logger)) ? logger : nullptr);
  prepared_ = std::make_unique<PreparedData<NativePlatform>>(session_->budget,
                                                             definition.most_prepared_bytes(state_.data(), kernels_));
  find_constants(info);
}

void Kernel::find_constants(const KernelInfo* info) {
  size_t count = 0;
  check(api_, api_.KernelInfo_GetInputCount(info, &count));
  for (size_t i = 0; i < std::min<size_t>(count, definition_.input_count); ++i) {
    int is_constant = 0;
    const Value* value = nullptr;
    if (!succeeded(api_, api_.KernelInfoGetConstantInput_tensor(info, i, &is_constant, &value)) || !is_constant)
      continue;
    Tensor tensor;
    view(api_, value, tensor);
    session_->add_weight(tensor.data, static_cast<Index>(bytes_of(tensor)));
    prepared_->mark_constant(static_cast<int>(i));
  }
}

void Kernel::compute(KernelContext* context) const {
  ContextHost host(api_, context, *scratch_, session_->pool_size, *prepared_);
  Call call(definition_, kernels_, host);
  size_t count = 0;
  check(api_, api_.KernelContext_GetInputCount(context, &count));
  for (size_t i = 0; i < std::min<size_t>(count, definition_.input_count); ++i) {
    const Value* value = nullptr;
    check(api_, api_.KernelContext_GetInput(context, i, &value));
    if (value) view(api_, value, call.inputs[i]);
  }
  host.inputs = call.inputs;
  host.earlier_runs = runs_.fetch_add(1, std::memory_order_relaxed);
  raise_if_failed(call.run(state_.data()));
  host.deliver_detours();
  if (host.parallel_for_failed) raise_if_failed(fail("onnxruntime's thread pool refused the work"));
}

void Kernel::raise_if_failed(const octavo::Status& status) const {
  if (!status.ok()) throw std::invalid_argument(label_ + status.message());
}

}  // namespace octavo::ort
