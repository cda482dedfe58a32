// Packed int8 weights and the arrays beside them, read in place from five consecutive inputs.
#pragma once

#include "ops/core/operator.h"

#define OCTAVO_WEIGHT_NAMES "weight", "weight_scale", "weight_sums", "weight_zero", "bias"

namespace octavo {

class Int8Weights {
 public:
  static constexpr int kInputCount = 5;

  // The inputs after the weight, which hold a value for each of `count` columns.
  static Status check_columns(const Call& call, int first, Index count, bool needs_scale) {
    const Shape columns{count};
    OCTAVO_TRY(needs_scale ? call.expect(first + 1, Type::kFloat, columns)
                           : call.allow(first + 1, Type::kFloat, columns));
    OCTAVO_TRY(call.expect(first + 2, Type::kInt32, columns));
    OCTAVO_TRY(call.allow(first + 3, Type::kInt32, columns));
    return call.allow(first + 4, Type::kFloat, columns);
  }

  Status bind(const Call& call, int first, Index panels, Index quads, bool needs_scale) {
    OCTAVO_TRY(call.expect(first, Type::kInt8, {panels, quads, kPanel, kQuad}));
    OCTAVO_TRY(check_columns(call, first, panels * kPanel, needs_scale));
    first_ = first;
    inputs_ = &call[first];
    column_bytes_ = quads * kQuad;
    end_ = call[first].as<int8_t>() + panels * kPanel * column_bytes_;
    return {};
  }

  // Asks the host to keep a list of the quads at which the weights could saturate, so that no task has to scan them.
  void screen(Call& call) {
    if (!call.kernels.screen_weights) return;
    const Index panels = inputs_[0].shape[0], quads = inputs_[0].shape[1];
    risks_for_a_panel_ = screen_size(quads);
    risks_ = call.prepare<int32_t>(PreparedKind::kRisks, first_, panels * risks_for_a_panel_, [&](int32_t* risks) {
      call.kernels.screen_weights(inputs_[0].as<int8_t>(), panels, quads, risks);
      return true;
    });
  }

  [[nodiscard]] int input() const { return first_; }
  [[nodiscard]] bool has_zeros() const { return static_cast<bool>(inputs_[3]); }

  // Completes a product with the weights from `column` on, which starts a panel.
  [[nodiscard]] Int8Product times(Int8Product product, Index column) const {
    product.weights = inputs_[0].as<int8_t>() + column * column_bytes_;
    product.weights_end = end_;
    product.column_scales = from<float>(1, column);
    product.column_sums = from<int32_t>(2, column);
    product.column_zeros = from<int32_t>(3, column);
    product.bias = from<float>(4, column);
    product.risks = risks_ ? risks_ + column / kPanel * risks_for_a_panel_ : nullptr;
    return product;
  }

 private:
  template <class T>
  [[nodiscard]] const T* from(int input, Index column) const {
    return inputs_[input] ? inputs_[input].as<T>() + column : nullptr;
  }

  const Tensor* inputs_ = nullptr;
  const int8_t* end_ = nullptr;
  const int32_t* risks_ = nullptr;
  Index column_bytes_ = 0, risks_for_a_panel_ = 0;
  int first_ = 0;
};

}  // namespace octavo
