#include "ops/core/operator.h"

namespace octavo {

Status configure(const OperatorDefinition& definition, const AttributeSource& source, void* state) {
  int64_t format = 0;
  if (source.get_int("format", &format) < 0) return fail("the integer attribute 'format' is missing");
  if (format < 1 || format > kFormat) {
    return fail("the node has format ", format, ", and this Octavo reads formats up to ", kFormat, "; upgrade Octavo");
  }
  Attributes attributes(source);
  definition.construct(state, attributes);
  return attributes.status();
}

Status Call::run(const void* state) {
  OCTAVO_TRY(definition_.run(state, *this));
  return out_of_memory_ ? fail("out of memory") : Status{};
}

Status Call::expect(int index, Type type) const {
  if (!inputs[index]) return fail(name(index), " is missing");
  if (inputs[index].type != type) return fail(name(index), " must be ", type, ", not ", inputs[index].type);
  return {};
}

Status Call::expect(int index, Type type, const Shape& shape) const {
  OCTAVO_TRY(expect(index, type));
  if (inputs[index].shape != shape) return fail(name(index), " must have shape ", shape, ", not ", inputs[index].shape);
  return {};
}

Status Call::expect_codes(int index) const {
  const Type type = inputs[index].type;
  if (type != Type::kUint8 && type != Type::kInt8) return fail(name(index), " must be uint8 or int8, not ", type);
  return {};
}

Status Call::expect_one(int index, Type type) const {
  OCTAVO_TRY(expect(index, type));
  if (inputs[index].shape.size() != 1)
    return fail(name(index), " must be one value, not of shape ", inputs[index].shape);
  return {};
}

Status Call::expect_rank(int index, int least, int most) const {
  const Shape& shape = inputs[index].shape;
  if (shape.rank >= least && shape.rank <= most) return {};
  if (least == most) return fail(name(index), " must have ", least, " axes, not shape ", shape);
  return fail(name(index), " must have from ", least, " to ", most, " axes, not shape ", shape);
}

Index Call::even_grain(Index total, Index most) const {
  if (total <= most) return max_of(total, 1);
  const Index tasks = ceil_div(total, most), threads = host.threads();
  if (tasks > threads) return ceil_div(total, round_up(tasks, threads));
  const Index shortest = ceil_div(most, kFinerCut);
  return ceil_div(total, min_of(threads, ceil_div(total, shortest)));
}

Index Call::wanted_tasks(Index per_thread) const {
  const Index threads = host.threads();
  return threads == 1 ? 2 : per_thread * threads;
}

void* Call::lease(Index count, Index item_bytes) {
  Index bytes = 0;
  const bool sane = count >= 0 && !__builtin_mul_overflow(count, item_bytes, &bytes);
  void* memory = sane ? host.lease(bytes) : nullptr;
  if (!memory) __atomic_store_n(&out_of_memory_, true, __ATOMIC_RELAXED);
  return memory;
}

Status Call::broadcast_input(int index, const Shape& shape) {
  Tensor& input = inputs[index];
  if (input.shape.size() != shape.size()) {
    void* copy = lease(shape.size(), size_of(input.type));
    if (!copy) return fail("out of memory");
    expansions_[expansion_count_++] = copy;
    for_rows(shape.size() == 0 ? 0 : shape.rows(), rows_per_task(shape.from_end(0) + 32),
             [&](Index first, Index rows) { expand(input, shape, first, rows, copy); });
    input.data = copy;
  }
  input.shape = shape;
  return {};
}

}  // namespace octavo
