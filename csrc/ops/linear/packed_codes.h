// The right side of an integer product, packed at run time from an activation's codes.
#pragma once

#include "ops/core/operator.h"

namespace octavo {

class PackedCodes {
 public:
  // `zero` is the zero point of the packed, signed bytes. False if there is no memory.
  bool pack(Call& call, const Unpacked& codes, bool is_unsigned, float scale, int zero) {
    padded_ = round_up(codes.columns, kPanel);
    has_zero_ = zero != 0;
    bytes_ = byte_memory_.take<int8_t>(call, padded_ * round_up(codes.depth, kQuad));
    sums_ = term_memory_.take<int32_t>(call, 2 * padded_);
    scales_ = scale_memory_.take<float>(call, padded_);
    if (!bytes_ || !sums_ || !scales_) return false;
    call.kernels.pack_int8(codes, is_unsigned, bytes_, sums_);
    for (Index i = 0; i < padded_; ++i) {
      sums_[i] = static_cast<int32_t>(sums_[i] - int64_t{zero} * codes.depth);
      sums_[padded_ + i] = zero;
      scales_[i] = scale;
    }
    return true;
  }

  // If so, the left side needs its `row_sums`.
  [[nodiscard]] bool has_zero() const { return has_zero_; }

  [[nodiscard]] Int8Product times(Int8Product left) const {
    left.weights = bytes_;
    left.column_scales = scales_;
    left.column_sums = sums_;
    left.column_zeros = has_zero_ ? sums_ + padded_ : nullptr;
    return left;
  }

 private:
  Lease byte_memory_, term_memory_, scale_memory_;
  int8_t* bytes_ = nullptr;
  int32_t* sums_ = nullptr;
  float* scales_ = nullptr;
  Index padded_ = 0;
  bool has_zero_ = false;
};

}  // namespace octavo
