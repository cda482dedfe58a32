#include "hosts/web/node.h"

#include <cstring>
#include <utility>

#include "hosts/web/heap.h"
#include "hosts/web/thread_pool.h"
#include "ops/light/light.h"

namespace octavo {
extern const KernelTable kWasmKernels;
}  // namespace octavo

namespace octavo::web {
namespace {

class ListedAttributes final : public AttributeSource {
 public:
  explicit ListedAttributes(std::span<const Attribute> list) : list_(list) {}

  Index get_int(const char* name, int64_t* value) const override { return get(name, AttributeType::kInt, value, 1); }
  Index get_float(const char* name, float* value) const override { return get(name, AttributeType::kFloat, value, 1); }
  Index get_ints(const char* name, int64_t* values, Index capacity) const override {
    return get(name, AttributeType::kInts, values, capacity);
  }
  Index get_floats(const char* name, float* values, Index capacity) const override {
    return get(name, AttributeType::kFloats, values, capacity);
  }
  Index get_text(const char* name, char* text, Index capacity) const override {
    return get(name, AttributeType::kText, text, capacity);
  }

 private:
  template <class T>
  Index get(const char* name, AttributeType type, T* values, Index capacity) const {
    for (const Attribute& attribute : list_) {
      if (attribute.type != type || strcmp(attribute.name, name) != 0) continue;
      memcpy(values, attribute.items, min_of(attribute.count, capacity) * sizeof(T));
      return attribute.count;
    }
    return -1;
  }

  std::span<const Attribute> list_;
};

class SlotHost final : public Host {
 public:
  SlotHost(std::span<Slot> outputs, PreparedData<Platform>& prepared, int threads)
      : outputs_(outputs), prepared_(prepared), threads_(threads) {}

  Status make_output(int index, Type type, const Shape& shape, void** data) override {
    if (std::cmp_greater_equal(index, outputs_.size())) return fail("output ", index, " is missing");
    Slot& slot = outputs_[index];
    const auto declared = static_cast<Type>(slot.type);
    if (declared != type) return fail("output ", index, " must be declared ", type, ", not ", declared);
    Index bytes = size_of(type);
    bool fits = true;
    for (int axis = 0; axis < shape.rank; ++axis) fits = fits && !__builtin_mul_overflow(bytes, shape[axis], &bytes);
    slot.shape = shape;
    *data = slot.data = fits ? allocate(bytes) : nullptr;
    return slot.data ? Status{} : fail("out of memory for a result of shape ", shape, "; feed less at a time");
  }

  void parallel_for(Index tasks, Task task, void* context) override { run_tasks(tasks, task, context, threads_); }
  [[nodiscard]] int threads() const override { return threads_; }
  void* lease(Index bytes) override { return allocate(bytes); }
  void release(void* memory) override { deallocate(memory); }
  const void* prepare(const Preparation& preparation) override { return prepared_.prepare(preparation); }

 private:
  std::span<Slot> outputs_;
  PreparedData<Platform>& prepared_;
  int threads_;
};

const OperatorDefinition* find_operator(const char* name) {
  for (const OperatorDefinition* const* each = kOperators; *each; ++each) {
    if (strcmp((*each)->name, name) == 0) return *each;
  }
  for (const auto* each : {light::kArithmeticOperators, light::kMovingOperators, light::kPickingOperators}) {
    for (; each->name; ++each) {
      if (strcmp(each->name, name) == 0) return each;
    }
  }
  return nullptr;
}

}  // namespace

Budget* create_budget(Index weight_bytes) {
  void* memory = allocate(sizeof(Budget));
  if (!memory) return nullptr;
  auto* budget = new (memory) Budget;
  budget->add_weights(weight_bytes);
  return budget;
}

Status create_node(const char* name, std::span<const Attribute> attributes, uint32_t constants, Budget& budget,
                   Node*& node) {
  const OperatorDefinition* found = find_operator(name);
  if (!found) return fail("this release has no such operator; upgrade octavo-web");
  const OperatorDefinition& definition = *found;
  void *memory = allocate(sizeof(Node)), *state = allocate(definition.state_bytes);
  const Status status =
      memory && state ? configure(definition, ListedAttributes(attributes), state) : fail("out of memory");
  if (!status.ok()) {
    deallocate(memory);
    deallocate(state);
    return status;
  }
  node = new (memory) Node{&definition, {budget, definition.most_prepared_bytes(state, kWasmKernels)}, state};
  for (int input = 0; input < definition.input_count; ++input) {
    if (constants >> input & 1) node->prepared.mark_constant(input);
  }
  return {};
}

void destroy_node(Node* node) {
  deallocate(node->state);
  node->~Node();
  deallocate(node);
}

Status run_node(Node& node, std::span<const Slot> inputs, std::span<Slot> outputs, int threads) {
  if (std::ssize(inputs) > node.definition->input_count) return fail("there are too many inputs; upgrade octavo-web");
  SlotHost host(outputs, node.prepared, threads);
  Call call(*node.definition, kWasmKernels, host);
  for (int i = 0; const Slot& slot : inputs) call.inputs[i++] = {static_cast<Type>(slot.type), slot.shape, slot.data};
  return call.run(node.state);
}

}  // namespace octavo::web
