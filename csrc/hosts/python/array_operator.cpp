#include "hosts/python/array_operator.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <thread>

#include "hosts/common/isa.h"

namespace py = pybind11;

namespace octavo {
namespace {

struct TypeCode {
  Type type;
  const char* numpy;
};
constexpr TypeCode kTypes[] = {{Type::kFloat, "f4"}, {Type::kUint8, "u1"}, {Type::kInt8, "i1"}, {Type::kInt32, "i4"},
                               {Type::kInt64, "i8"}, {Type::kBool, "b1"},  {Type::kHalf, "f2"}};

class DictAttributes final : public AttributeSource {
 public:
  using Value = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>>;

  explicit DictAttributes(const py::dict& attributes) : values_(attributes.cast<std::map<std::string, Value>>()) {}

  Index get_int(const char* name, int64_t* value) const override { return get_one(name, value); }
  Index get_float(const char* name, float* value) const override { return get_one(name, value); }
  Index get_ints(const char* name, int64_t* values, Index capacity) const override {
    return get_many<std::vector<int64_t>>(name, values, capacity);
  }
  Index get_floats(const char* name, float* values, Index capacity) const override {
    return get_many<std::vector<float>>(name, values, capacity);
  }
  Index get_text(const char* name, char* text, Index capacity) const override {
    return get_many<std::string>(name, text, capacity);
  }

 private:
  template <class T>
  const T* find(const char* name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? nullptr : std::get_if<T>(&found->second);
  }
  template <class T>
  Index get_one(const char* name, T* value) const {
    const T* found = find<T>(name);
    if (found) *value = *found;
    return found ? 1 : -1;
  }
  template <class Sequence>
  Index get_many(const char* name, Sequence::value_type* values, Index capacity) const {
    const auto* found = find<Sequence>(name);
    if (found) std::copy_n(found->begin(), std::min(std::ssize(*found), capacity), values);
    return found ? std::ssize(*found) : -1;
  }

  std::map<std::string, Value> values_;
};

py::dtype dtype_of(Type type) { return py::dtype(std::ranges::find(kTypes, type, &TypeCode::type)->numpy); }

bool is_dense(const py::array& array) {
  return (array.flags() & py::array::c_style) && reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() == 0;
}

bool fits(const py::array& array, Type type, const Shape& shape) {
  return array.dtype().equal(dtype_of(type)) && is_dense(array) &&
         std::equal(shape.dims, shape.dims + shape.rank, array.shape(), array.shape() + array.ndim());
}

// There is no pool to borrow here, so threads live for one loop.
class ArrayHost final : public Host {
 public:
  ArrayHost(ScratchPool& pool, PreparedData<NativePlatform>& prepared, int threads)
      : pool_(pool), prepared_(prepared), threads_(threads) {}

  Status make_output(int /*index*/, Type type, const Shape& shape, void** data) override {
    const py::gil_scoped_acquire gil;
    try {
      py::array array = outputs.empty() && first_output && fits(*first_output, type, shape)
                            ? *first_output
                            : aligned_array(type, shape);
      *data = array.mutable_data();
      outputs.append(array);
      return {};
    } catch (const std::exception& error) {
      return fail(error.what());
    }
  }

  void parallel_for(Index tasks, Task task, void* context) override {
    std::atomic<Index> next = 0;
    const auto work = [&] {
      for (Index index = next++; index < tasks; index = next++) task(context, index);
    };
    std::vector<std::thread> helpers;
    try {
      while (std::ssize(helpers) + 1 < std::min<Index>(threads_, tasks)) helpers.emplace_back(work);
    } catch (const std::exception&) {
      threads_ = 1;  // The system has no more threads to give, and those that started can do it all.
    }
    work();
    for (std::thread& helper : helpers) helper.join();
  }

  [[nodiscard]] int threads() const override { return threads_; }
  void* lease(Index bytes) override { return pool_.lease(bytes); }
  void release(void* memory) override { ScratchPool::release(memory); }
  const void* prepare(const Preparation& preparation) override {
    return is_kept[preparation.input] ? prepared_.prepare(preparation) : nullptr;
  }

  py::list outputs;
  std::optional<py::array> first_output;
  bool is_kept[kMaxInputs] = {};

 private:
  ScratchPool& pool_;
  PreparedData<NativePlatform>& prepared_;
  int threads_;
};

const OperatorDefinition& find_operator(const std::string& name) {
  for (const OperatorDefinition* const* definition = kOperators; *definition; ++definition) {
    if (name == (*definition)->name) return **definition;
  }
  throw std::invalid_argument("there is no operator named " + name);
}

Tensor view(const py::array& array, const std::string& name) {
  const py::dtype dtype = array.dtype();
  const auto* known = std::ranges::find_if(kTypes, [&](const TypeCode& code) {
    return dtype.kind() == code.numpy[0] && dtype.itemsize() == code.numpy[1] - '0' && dtype.byteorder() != '>';
  });
  if (known == std::end(kTypes)) throw py::type_error(name + " cannot be " + std::string(py::str(dtype)));
  if (array.ndim() > kMaxRank)
    throw std::invalid_argument(name + " has more than " + std::to_string(kMaxRank) + " axes");
  if (!is_dense(array)) throw std::invalid_argument(name + " must be contiguous and aligned");
  Tensor tensor{known->type, {}, array.data()};
  tensor.shape.rank = static_cast<int>(array.ndim());
  std::copy_n(array.shape(), array.ndim(), tensor.shape.dims);
  return tensor;
}

void raise_if_failed(const Status& status) {
  if (!status.ok()) throw std::invalid_argument(status.message());
}

}  // namespace

py::array aligned_array(Type type, const Shape& shape) {
  Index bytes = size_of(type);
  for (int axis = 0; axis < shape.rank; ++axis) {
    if (__builtin_mul_overflow(bytes, shape[axis], &bytes) || bytes > PTRDIFF_MAX - 64)
      throw std::length_error("the result is too large");
  }
  py::array_t<char> room(bytes + 64);
  return {dtype_of(type), std::vector<Index>(shape.dims, shape.dims + shape.rank),
          room.mutable_data() + (0 - reinterpret_cast<uintptr_t>(room.data())) % 64, room};
}

ArrayOperator::ArrayOperator(const std::string& name, const py::dict& attributes, bool always_winograd)
    : definition_(find_operator(name)),
      kernels_(default_kernels()),
      state_(definition_.state_bytes / sizeof(std::max_align_t) + 1) {
  raise_if_failed(configure(definition_, DictAttributes(attributes), state_.data()));
  if (always_winograd) kernels_.winograd.costs = {};
}

void ArrayOperator::keep(int input, const py::array& array) {
  if (input < 0 || input >= definition_.input_count)
    throw std::invalid_argument("there is no input " + std::to_string(input));
  if (!kept_.emplace(input, array).second)
    throw std::invalid_argument(std::string(definition_.inputs[input]) + " is kept already");
  budget_.add_weights(array.nbytes());
  prepared_.mark_constant(input);
}

py::list ArrayOperator::run(const std::vector<std::optional<py::array>>& inputs, int threads,
                            const std::optional<py::array>& out) const {
  if (threads < 1) throw std::invalid_argument("threads must be at least 1, not " + std::to_string(threads));
  if (std::ssize(inputs) > definition_.input_count) throw std::invalid_argument("there are too many inputs");
  ArrayHost host(*pool_, prepared_, threads);
  host.first_output = out;
  Call call(definition_, kernels_, host);
  for (int i = 0; const auto& input : inputs) {
    if (input) call.inputs[i] = view(*input, call.name(i));
    const auto kept = kept_.find(i);
    host.is_kept[i++] = input && kept != kept_.end() && kept->second.is(*input);
  }
  {
    const py::gil_scoped_release unlocked;
    raise_if_failed(call.run(state_.data()));
  }
  return host.outputs;
}

}  // namespace octavo
