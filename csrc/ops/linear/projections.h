// Several projections of one input as one product: their weights lie side by side, each padded to whole panels, and
// each has an epilogue and an output of its own. A gate and the projection that it multiplies run in the same task.
#pragma once

#include "ops/core/node_epilogue.h"
#include "ops/core/regions.h"

namespace octavo {

class Projections {
 public:
  explicit Projections(Attributes& attributes);

  [[nodiscard]] Index depth() const { return depth_; }
  [[nodiscard]] Index padded_columns() const { return first_column_[count_]; }
  // Of the outputs together.
  [[nodiscard]] Index columns() const { return output_columns_; }
  [[nodiscard]] Index panels() const { return padded_columns() / kPanel; }
  [[nodiscard]] bool stores_sums() const { return epilogues_[0].unbound.store == Store::kSums; }
  [[nodiscard]] bool stores_codes() const { return epilogues_[0].unbound.store == Store::kCodes; }

  Status check_input(const Call& call, int index) const;
  // Makes the outputs, each of `shape` with its own last axis.
  Status bind(Call& call, int first_operand, const Shape& shape, BoundEpilogue (&bound)[kMaxProjections]) const;

  // Calls multiply(row, rows, column, columns, epilogue) for every region, where `column` counts in the packed weights.
  template <class Multiply>
  void run(Call& call, const BoundEpilogue (&bound)[kMaxProjections], const ProductSize& size,
           const Multiply& multiply) const {
    const Index rows = size.rows;
    if (rows == 0 || size.columns == 0) return;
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
  NodeEpilogue epilogues_[kMaxProjections];
  int count_;
  Index depth_;
  Index output_columns_ = 0;
  Index columns_[kMaxProjections] = {};
  Index first_column_[kMaxProjections + 1] = {};
};

}  // namespace octavo
