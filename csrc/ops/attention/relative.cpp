#include "ops/attention/relative.h"

#include "ops/core/node_epilogue.h"

namespace octavo {

Status RelativeTerm::bind(Call& call, int input, Index heads, Index depth, Index tokens, Index others, float scale) {
  const Tensor &table = call[input], &index = call[input + 1];
  if (!table && !index) return {};
  OCTAVO_TRY(call.expect(input, Type::kFloat, {heads, table.shape.from_end(1), depth}));
  OCTAVO_TRY(call.expect(input + 1, Type::kInt64));
  if (index.shape.from_end(0) != others || index.shape.size() != tokens * others)
    return fail(call.name(input + 1), " must have ", tokens, " rows of ", others, ", not shape ", index.shape);
  if (index.shape.size() == 0 || heads * depth == 0) return {};
  index_ = index.as<int64_t>();
  rows_ = table.shape[1], depth_ = depth, others_ = others, scale_ = scale;
  Index low = rows_, high = -1;
  for (Index i = 0, size = index.shape.size(); i < size; ++i) {
    const Index row = index_[i] < 0 ? index_[i] + rows_ : index_[i];
    low = min_of(low, row), high = max_of(high, row);
  }
  if (low < 0 || high >= rows_) return fail(call.name(input + 1), " points beyond the ", rows_, " rows of its table");
  table_ = table.as<float>();
  first_ = low, count_ = high + 1 - low;
  return {};
}

const float* RelativeTerm::multiply(const KernelTable& kernels, Index head, const float* tokens, Index token_stride,
                                    Index count, float* scratch) const {
  float* products = scratch + depth_ * stride();
  kernels.pack_float({table_ + (head * rows_ + first_) * depth_, depth_, count_, 1, depth_}, scratch);
  const FloatProduct product{.left = tokens,
                             .left_stride = token_stride,
                             .right = scratch,
                             .right_stride = kPanel,
                             .panel_stride = depth_ * kPanel,
                             .depth = depth_,
                             .results_in_cache = true};
  kernels.float_gemm(product, store_to(products, stride(), false), count, stride());
  return products;
}

}  // namespace octavo
