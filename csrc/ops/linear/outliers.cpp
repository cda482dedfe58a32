#include "ops/linear/outliers.h"

namespace octavo {

float read_outlier_ratio(Attributes& attributes) {
  const float ratio = attributes.real("outlier_ratio", 0);
  if (ratio != 0 && ratio < 1) attributes.report(fail("attribute 'outlier_ratio' must be 0, or at least 1"));
  return ratio;
}

bool Outliers::reserve(Call& call, Index rows, Index depth) {
  depth_ = depth;
  if (ratio_ == 0 || depth == 0) return true;
  most_ = min_of(ceil_div(depth, 16), kMostOutliers);  // An outlier costs about as much as 16 codes.
  counts_ = count_scratch_.take<Index>(call, rows);
  outliers_ = outlier_scratch_.take<Outlier>(call, checked_product({rows, most_}));
  return counts_ && outliers_;
}

bool Outliers::any_in(Index row, Index rows) const {
  for (Index i = row; counts_ && i < row + rows; ++i) {
    if (counts_[i] > 0) return true;
  }
  return false;
}

void Outliers::add(const Call& call, const BlockWeights& weights, Index row, Index rows, Index columns, float* y,
                   Index stride) const {
  for (Index i = 0; i < rows; ++i) {
    if (counts_[row + i] > 0)
      call.kernels.add_outliers(weights, of(row + i), counts_[row + i], y + i * stride, columns);
  }
}

bool Outliers::only_adds(const Epilogue& epilogue) {
  for (int i = 0; i < epilogue.step_count; ++i) {
    if (epilogue.steps[i].kind != StepKind::kAdd) return false;
  }
  return epilogue.store == Store::kFloats;
}

Epilogue Outliers::adding_first(Epilogue epilogue, const float* operand, Index stride) {
  for (int i = epilogue.step_count++; i > 0; --i) epilogue.steps[i] = epilogue.steps[i - 1];
  epilogue.steps[0] = {StepKind::kAdd, 0, 0, {}, operand, stride};
  return epilogue;
}

}  // namespace octavo
