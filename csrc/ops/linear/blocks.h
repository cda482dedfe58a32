// The two sides of a product with a scale for each block: constant weights, and activations quantized on the fly.
#pragma once

#include "ops/core/operator.h"

#define OCTAVO_BLOCK_WEIGHT_NAMES "weight", "weight_scale", "weight_zero", "bias"

namespace octavo {

// The weights: their attributes, and the four inputs from kFirstInput on, which are read in place.
class BlockFormat {
 public:
  static constexpr int kFirstInput = 1, kFirstOperand = 5;

  BlockFormat() = default;
  explicit BlockFormat(Attributes& attributes);

  // The attribute `step`. The depth of a row, or of each tap, is padded to a multiple of it.
  [[nodiscard]] Index activation_block() const { return activation_block_; }
  [[nodiscard]] int bits() const { return bits_; }
  Status check(const Call& call, Index panels, Index depth) const;
  [[nodiscard]] bool needs_sums(const Call& call, Index rows) const {
    return bits_ == 8 ? static_cast<bool>(call[kFirstInput + 2]) : rows == 1;
  }
  // From `column` on, which starts a panel.
  [[nodiscard]] BlockWeights weights(const Call& call, Index depth, Index column) const;
  [[nodiscard]] static const float* bias(const Call& call, Index column);

 private:
  int bits_ = 0;
  Index activation_block_ = 0, block_ = 0;
};

class BlockCodes {
 public:
  // Room for `count` codes, a multiple of the block, which make `rows` rows of a product. False if there is no memory.
  [[nodiscard]] bool reserve(Call& call, Index count, Index rows, const BlockFormat& format);
  // Fills the codes from `offset` on, up to the end of a block.
  void quantize(const Call& call, const float* x, Index count, Index offset) const;
  void fill_with_zeros(Index count, Index offset) const;
  // The rows of `left` start from code `offset`. Its own `codes` is ignored.
  void multiply(Call& call, CodeRows left, Index offset, const BlockWeights& weights, const float* bias,
                const Epilogue& epilogue, Index rows, Index columns) const;

 private:
  [[nodiscard]] BlockGrids grids_at(Index offset) const;

  uint8_t* codes_ = nullptr;
  BlockGrids grids_{};
  Lease code_scratch_, scale_scratch_, zero_scratch_;
};

}  // namespace octavo
