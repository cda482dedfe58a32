// The outliers of a product's float rows. One huge value would coarsen the grid of all its neighbours, so it is left
// out of the integer product, and its share of the result is computed in float. That depends on the row alone.
#pragma once

#include "ops/core/operator.h"

namespace octavo {

// The attribute `outlier_ratio`: how far a row's peak must stand above its typical large value. 0 means never.
float read_outlier_ratio(Attributes& attributes);

class Outliers {
 public:
  explicit Outliers(float ratio) : ratio_(ratio) {}

  // False if there is no memory.
  [[nodiscard]] bool reserve(Call& call, Index rows, Index depth);

  // Calls quantize(values, first, count) on runs of these rows of `x`, with zeros in the place of their outliers.
  template <class Quantize>
  void take(Call& call, const float* x, Index first, Index count, const Quantize& quantize) const {
    Lease scratch;
    float* rest = counts_ ? scratch.take<float>(call, depth_) : nullptr;
    const Index end = first + count;
    for (Index row = first; counts_ && row < end; ++row) {
      counts_[row] = rest ? call.kernels.take_outliers(x + row * depth_, depth_, ratio_, most_, of(row), rest) : 0;
      if (counts_[row] == 0) continue;
      if (first < row) quantize(x + first * depth_, first, row - first);
      quantize(rest, row, 1);
      first = row + 1;
    }
    if (first < end) quantize(x + first * depth_, first, end - first);
  }

  // Calls multiply(epilogue) for a region of the result, and adds what the outliers of its rows contribute.
  template <class Multiply>
  void complete(Call& call, const BlockWeights& weights, Index row, Index rows, Index columns, const Epilogue& epilogue,
                const Multiply& multiply) const {
    if (!any_in(row, rows)) return multiply(epilogue);
    if (only_adds(epilogue)) {
      multiply(epilogue);
      return add(call, weights, row, rows, columns, static_cast<float*>(epilogue.out), epilogue.stride);
    }
    Lease scratch;
    auto* shares = scratch.take<float>(call, rows * columns);
    if (!shares) return;
    for (Index i = 0; i < rows * columns; ++i) shares[i] = -0.F;  // Adding it changes no bit.
    add(call, weights, row, rows, columns, shares, columns);
    multiply(adding_first(epilogue, shares, columns));
  }

 private:
  [[nodiscard]] Outlier* of(Index row) const { return outliers_ + row * most_; }
  [[nodiscard]] bool any_in(Index row, Index rows) const;
  void add(const Call& call, const BlockWeights& weights, Index row, Index rows, Index columns, float* y,
           Index stride) const;
  static bool only_adds(const Epilogue& epilogue);
  static Epilogue adding_first(Epilogue epilogue, const float* operand, Index stride);

  float ratio_;
  Index depth_ = 0, most_ = 0;
  Index* counts_ = nullptr;  // For each row. Null if no outliers are taken.
  Outlier* outliers_ = nullptr;
  Lease count_scratch_, outlier_scratch_;
};

}  // namespace octavo
