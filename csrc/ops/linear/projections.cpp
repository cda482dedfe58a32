#include "ops/linear/projections.h"

namespace octavo {

Projections::Projections(Attributes& attributes, bool is_stacked)
    : count_(read_epilogues(attributes, epilogues_, kMaxProjections)),
      depth_(attributes.integer("depth", 0, kMaxSize)) {
  attributes.integers("columns", columns_, count_, count_, 0, kMaxSize / kMaxProjections);
  for (int i = 0; i < count_; ++i) {
    first_column_[i + 1] = first_column_[i] + round_up(columns_[i], kPanel);
    if (!epilogues_[i].is_gate) output_columns_ += columns_[i];
    if (epilogues_[i].is_gate && columns_[i] != columns_[i + 1]) {
      attributes.report(fail("attribute 'columns' gives a gate another width than the projection that it gates"));
    }
    if (epilogues_[i].unbound.store == Store::kSums && count_ > 1)
      attributes.report(fail("'sums' must be the only step"));
  }
  if (is_stacked) read_stack(attributes);
}

void Projections::read_stack(Attributes& attributes) {
  stack_.rank = attributes.integers("stack", stack_.dims, 1, kMaxRank - 2, 1, kMaxSize);
  if (count_ != 1) attributes.report(fail("a stack has only one projection"));
  Index columns = max_of(padded_columns(), 1);
  for (int axis = 0; axis < stack_.rank; ++axis) columns = min_of(columns, kMaxSize + 1) * stack_[axis];
  if (columns > kMaxSize) attributes.report(fail("attribute 'stack' gives too many columns"));
}

Status Projections::check_input(const Call& call, int index) const {
  const Shape& shape = call[index].shape;
  if (stack_.rank > 0) OCTAVO_TRY(call.expect_rank(index, 2));
  if (shape.rank > 0 && shape.from_end(0) == depth_) return {};
  return fail(call.name(index), " must have a last axis of ", depth_, ", not shape ", shape);
}

Status Projections::bind(Call& call, int first_operand, const Shape& shape,
                         BoundEpilogue (&bound)[kMaxProjections]) const {
  Shape result = shape;
  if (stack_.rank > 0) {
    if (!broadcast(shape.leading(shape.rank - 2), stack_, result))
      return fail("x has shape ", shape, ", which does not broadcast with a stack of ", stack_);
    result.dims[result.rank] = shape.from_end(1);
    result.rank += 2;
  }
  for (int i = 0, output = 0; i < count_; ++i) {
    OCTAVO_TRY(bound[i].bind(call, epilogues_[i], first_operand, output, result.with_last(columns_[i])));
    if (!epilogues_[i].is_gate) ++output;
  }
  return {};
}

}  // namespace octavo
