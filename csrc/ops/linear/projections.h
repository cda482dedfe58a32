// Several projections of one input as one product: their weights lie side by side, each padded to whole panels, and
// each has a chain and an output of its own. A gate and the projection that it multiplies run in the same task.
#pragma once

#include "ops/core/blocking.h"
#include "ops/core/chain.h"

namespace octavo {

class Projections {
 public:
  explicit Projections(Attributes& attributes);

  [[nodiscard]] Index depth() const { return depth_; }
  [[nodiscard]] Index padded_columns() const { return first_column_[count_]; }
  // Of the outputs together.
  [[nodiscard]] Index columns() const { return output_columns_; }
  [[nodiscard]] Index panels() const { return padded_columns() / kPanel; }
  [[nodiscard]] bool stores_sums() const { return chains_[0].epilogue.store == Store::kSums; }
  [[nodiscard]] bool stores_codes() const { return chains_[0].epilogue.store == Store::kCodes; }

  Status check_input(const Call& call, int index) const;
  // Makes the outputs, each of `shape` with its own last axis.
  Status bind(Call& call, int first_operand, const Shape& shape, BoundChain (&bound)[kMaxChains]) const;

  // Calls multiply(row, rows, column, columns, epilogue) for every block, where `column` counts in the packed weights.
  template <class Multiply>
  void run(Call& call, const BoundChain (&bound)[kMaxChains], const ProductSize& size, const Multiply& multiply) const {
    const Index rows = size.rows;
    if (rows == 0 || size.columns == 0) return;
    const Blocking blocking = choose_blocking(call, size);
    const auto blocks_in = [&](int i) { return chains_[i].is_gate ? 0 : ceil_div(columns_[i], blocking.columns); };
    Index across = 0;
    for (int i = 0; i < count_; ++i) across += blocks_in(i);
    call.for_tasks(ceil_div(rows, blocking.rows) * across, [&](Index task) {
      int i = 0;
      Index block = task % across;
      while (block >= blocks_in(i)) block -= blocks_in(i++);
      const Index row = task / across * blocking.rows, height = min_of(blocking.rows, rows - row);
      const Index column = block * blocking.columns, width = min_of(blocking.columns, columns_[i] - column);
      Lease scratch;
      float* gate = nullptr;
      if (i > 0 && chains_[i - 1].is_gate) {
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
  Chain chains_[kMaxChains];
  int count_;
  Index depth_;
  Index output_columns_ = 0;
  Index columns_[kMaxChains] = {};
  Index first_column_[kMaxChains + 1] = {};
};

}  // namespace octavo
