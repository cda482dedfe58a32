// How an operator is declared, and what it sees when it runs.
//
// An operator is a class with `kName`, `kInputs` (the names of its inputs, which errors use), a constructor that reads
// its attributes, and a const `run`. It keeps nothing between calls, so threads can share it. One that multiplies
// matrices also has `kProduct`. One that may prepare much data also has `most_prepared_bytes`, so that a host can set
// room aside for it. The Python package reads this declaration, and repeats none of it.
#pragma once

#include <new>
#include <type_traits>

#include "kernels/table.h"
#include "ops/core/attributes.h"

namespace octavo {

constexpr int kMaxInputs = 32;

class Call;

// What an operator's matrix product multiplies.
enum class Product : uint8_t {
  kNone,
  kFloats,
  kInt8Weights,
  kBlockWeights,
  kActivations,  // two of them, as floats or as codes
};

struct OperatorDefinition {
  const char* name;
  const char* const* inputs;
  int input_count;
  Product product;
  size_t state_bytes;
  void (*construct)(void* state, Attributes& attributes);
  Status (*run)(const void* state, Call& call);
  Index (*most_prepared_bytes)(const void* state, const KernelTable& kernels);
};

template <class Operator>
consteval OperatorDefinition define_operator() {
  static_assert(std::is_trivially_destructible_v<Operator> && std::extent_v<decltype(Operator::kInputs)> <= kMaxInputs);
  Product product = Product::kNone;
  if constexpr (requires { Operator::kProduct; }) product = Operator::kProduct;
  return {Operator::kName,
          Operator::kInputs,
          std::extent_v<decltype(Operator::kInputs)>,
          product,
          sizeof(Operator),
          [](void* state, Attributes& attributes) { new (state) Operator(attributes); },
          [](const void* state, Call& call) { return static_cast<const Operator*>(state)->run(call); },
          []([[maybe_unused]] const void* state, [[maybe_unused]] const KernelTable& kernels) -> Index {
            if constexpr (requires { &Operator::most_prepared_bytes; }) {
              return static_cast<const Operator*>(state)->most_prepared_bytes(kernels);
            } else {
              return 0;
            }
          }};
}

// Every operator, ending with a null.
extern const OperatorDefinition* const kOperators[];

// The newest value of the `format` attribute. Every older one stays readable.
constexpr Index kFormat = 2;

// Checks the format and reads the attributes into `state`, which has `state_bytes` of room.
Status configure(const OperatorDefinition& definition, const AttributeSource& source, void* state);

class Call {
 public:
  Call(const OperatorDefinition& definition, const KernelTable& table, Host& runner)
      : kernels(table), host(runner), definition_(definition) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    for (int i = 0; i < expansion_count_; ++i) host.release(expansions_[i]);
  }

  // For the host, once it has filled in `inputs`.
  Status run(const void* state);

  const Tensor& operator[](int index) const { return inputs[index]; }
  [[nodiscard]] const char* name(int index) const { return definition_.inputs[index]; }

  Status expect(int index, Type type) const;
  Status expect(int index, Type type, const Shape& shape) const;
  Status expect_codes(int index) const;
  // One value, in any rank.
  Status expect_one(int index, Type type) const;
  Status allow(int index, Type type, const Shape& shape) const {
    return inputs[index] ? expect(index, type, shape) : Status{};
  }
  Status expect_rank(int index, int least, int most = kMaxRank) const;

  template <class T>
  Status output(int index, Type type, const Shape& shape, T*& data) {
    void* memory = nullptr;
    const Status status = host.make_output(index, type, shape, &memory);
    data = static_cast<T*>(memory);
    return status;
  }

  template <class Body>
  void for_tasks(Index tasks, const Body& body) {
    if (tasks == 1) return body(0);
    const Host::Task task = [](void* context, size_t index) {
      (*static_cast<const Body*>(context))(static_cast<Index>(index));
    };
    if (tasks > 1) host.parallel_for(tasks, task, const_cast<Body*>(&body));
  }
  // Calls body(first, count) on ranges of at most `grain`.
  template <class Body>
  void for_ranges(Index total, Index grain, const Body& body) {
    for_tasks(ceil_div(total, grain), [&](Index task) { body(task * grain, min_of(grain, total - task * grain)); });
  }
  // The same on ranges of about `grain`, sized so that the threads get equal shares. A thread then tends to get the
  // same rows in consecutive layers, and finds them in its cache. Fewer than 1.5 ranges of rows make one task.
  template <class Body>
  void for_rows(Index rows, Index grain, const Body& body) {
    for_ranges(rows, rows - grain < grain / 2 ? 2 * grain : even_grain(rows, grain), body);
  }
  // Calls body(row, rows, column, columns) on about `grain` rows, or on pieces of at most `widest` of a wider row.
  template <class Body>
  void for_areas(Index rows, Index grain, Index width, Index widest, const Body& body) {
    if (width <= widest) return for_rows(rows, grain, [&](Index row, Index count) { body(row, count, 0, width); });
    const Index columns = round_up(even_grain(width, widest), 64), pieces = ceil_div(width, columns);
    for_tasks(rows * pieces, [&](Index task) {
      const Index column = task % pieces * columns;
      body(task / pieces, 1, column, min_of(columns, width - column));
    });
  }
  // A length for the ranges of `total` items, of at most `most`, that gives the threads equal shares.
  [[nodiscard]] Index even_grain(Index total, Index most) const;
  // How many tasks to cut a large job into, where each further task costs something: `per_thread` for each thread, and
  // two for a single one. A host may count its threads by which of them take its tasks, and with one task it would
  // never find a second thread.
  [[nodiscard]] Index wanted_tasks(Index per_thread = 1) const;

  // `count` items that fill(T*) derives from an input, as `Host::prepare` describes. It may be null, so the operator
  // must also work without them.
  template <class T, class Fill>
  [[nodiscard]] const T* prepare(PreparedKind kind, int input, Index count, const Fill& fill) {
    const auto erased = [](const void* context, void* memory) -> bool {
      return (*static_cast<const Fill*>(context))(static_cast<T*>(memory));
    };
    const Index bytes = count > 0 ? checked_product({count, sizeof(T)}) : -1;
    return bytes > 0 ? static_cast<const T*>(host.prepare({kind, input, bytes, erased, &fill})) : nullptr;
  }

  void* lease(Index count, Index item_bytes);
  // Replaces an input by its broadcast to `shape`, in scratch that lasts for the call. At most once for each input.
  Status broadcast_input(int index, const Shape& shape);

  const KernelTable& kernels;
  Host& host;
  Tensor inputs[kMaxInputs];

 private:
  const OperatorDefinition& definition_;
  bool out_of_memory_ = false;
  int expansion_count_ = 0;
  void* expansions_[kMaxInputs];
};

// Scratch for a scope. If there is none to be had, the caller just returns, and the call fails when it ends.
class Lease {
 public:
  Lease() = default;
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    if (memory_) host_->release(memory_);
  }

  // At most once.
  template <class T>
  [[nodiscard]] T* take(Call& call, Index count) {
    host_ = &call.host;
    memory_ = call.lease(count, sizeof(T));
    return static_cast<T*>(memory_);
  }

 private:
  Host* host_ = nullptr;
  void* memory_ = nullptr;
};

// The `segment_offsets` of CodeRows whose rows are each contiguous.
constexpr Index kOneSegment[] = {0};

// Elements of a pass over memory that make a task worth handing to another thread: about 10 microseconds.
constexpr Index kTaskElements = 32768;
// Adding a task to a parallel loop costs less than starting the loop. So if threads would otherwise idle, tasks may be
// shorter than usual by this factor.
constexpr Index kFinerCut = 4;

// How many items make `task_work`, if the work of one is the product of `factors`. At least 1. It never forms that
// product, which can overflow in WebAssembly, where an Index has 32 bits.
constexpr Index items_per_task(Index task_work, std::initializer_list<Index> factors) {
  for (const Index factor : factors) task_work = (task_work - 1) / max_of(factor, 1) + 1;
  return task_work;
}
constexpr Index rows_per_task(Index width) { return items_per_task(kTaskElements, {width}); }

}  // namespace octavo
