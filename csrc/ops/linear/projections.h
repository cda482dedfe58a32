// Several projections of one input as one product: their weights lie side by side, each padded to whole panels, and
// each has an epilogue and an output of its own. A gate and the projection that it multiplies run in the same task.
//
// The weights may also be a stack of such matrices, one after another. The axes of the stack are broadcast with those
// of the input before its last two, as in NumPy's matmul.
#pragma once

#include "ops/core/node_epilogue.h"
#include "ops/core/regions.h"

namespace octavo {

class Projections {
 public:
  explicit Projections(Attributes& attributes, bool is_stacked = false);

  [[nodiscard]] Index depth() const { return depth_; }
  [[nodiscard]] Index padded_columns() const { return first_column_[count_]; }
  // Of the outputs together.
  [[nodiscard]] Index columns() const { return output_columns_; }
  [[nodiscard]] Index panels() const { return stack_.size() * padded_columns() / kPanel; }
  [[nodiscard]] bool stores_sums() const { return epilogues_[0].unbound.store == Store::kSums; }
  [[nodiscard]] bool stores_codes() const { return epilogues_[0].unbound.store == Store::kCodes; }

  Status check_input(const Call& call, int index) const;
  // Makes the outputs for an input of `shape`, each with its own last axis.
  Status bind(Call& call, int first_operand, const Shape& shape, BoundEpilogue (&bound)[kMaxProjections]) const;

  // Calls multiply(row, rows, column, columns, epilogue) for every region, where `row` counts in input 0 and `column`
  // in the packed weights.
  template <class Multiply>
  void run(Call& call, const BoundEpilogue (&bound)[kMaxProjections], const ProductSize& size,
           const Multiply& multiply) const {
    const Index rows = size.rows;
    if (rows == 0 || size.columns == 0) return;
    if (stack_.rank > 0) return run_stack(call, bound[0], size, multiply);
    const RegionSize region = choose_regions(call, size);
    const auto regions_in = [&](int i) { return epilogues_[i].is_gate ? 0 : ceil_div(columns_[i], region.columns); };
    Index across = 0;
    for (int i = 0; i < count_; ++i) across += regions_in(i);
    call.for_tasks(ceil_div(rows, region.rows) * across, [&](Index task) {
      int i = 0;
      Index nth = task % across;
      while (nth >= regions_in(i)) nth -= regions_in(i++);
      const Index row = task / across * region.rows, height = min_of(region.rows, rows - row);
      const Index column = nth * region.columns, width = min_of(region.columns, columns_[i] - column);
      Lease scratch;
      float* gate = nullptr;
      if (i > 0 && epilogues_[i - 1].is_gate) {
        gate = scratch.take<float>(call, height * width);
        if (!gate) return;
        Epilogue into_scratch = bound[i - 1].at(row, column);
        into_scratch.out = gate;
        into_scratch.stride = width;
        multiply(row, height, first_column_[i - 1] + column, width, into_scratch);
      }
      multiply(row, height, first_column_[i] + column, width, bound[i].at(row, column, gate, width));
    });
  }

 private:
  template <class Multiply>
  void run_stack(Call& call, const BoundEpilogue& output, ProductSize size, const Multiply& multiply) const {
    const Shape& x = call[0].shape;
    const Shape left = x.leading(x.rank - 2);
    Shape matrices;
    broadcast(left, stack_, matrices);
    size.rows = x.from_end(1);
    size.count = matrices.size();
    const RegionSize region = choose_regions(call, size);
    const Index across = ceil_div(size.columns, region.columns), regions = ceil_div(size.rows, region.rows) * across;
    const Index together = regions > 1 ? 1 : rows_per_task(size.rows * (size.columns + size.depth_bytes));
    call.for_ranges(size.count * regions, together, [&](Index first, Index count) {
      for (Index i = first; i < first + count; ++i) {
        const Index matrix = i / regions, row = i % regions / across * region.rows,
                    column = i % across * region.columns;
        multiply(broadcast_source(left, matrices, matrix) * size.rows + row, min_of(region.rows, size.rows - row),
                 broadcast_source(stack_, matrices, matrix) * padded_columns() + column,
                 min_of(region.columns, size.columns - column), output.at(matrix * size.rows + row, column));
      }
    });
  }

  void read_stack(Attributes& attributes);

  NodeEpilogue epilogues_[kMaxProjections];
  int count_;
  Index depth_;
  Shape stack_;  // Of no axes, unless the weights are a stack.
  Index output_columns_ = 0;
  Index columns_[kMaxProjections] = {};
  Index first_column_[kMaxProjections + 1] = {};
};

}  // namespace octavo
