#include "ops/linear/blocks.h"

namespace octavo {

BlockFormat::BlockFormat(Attributes& attributes)
    : bits_(static_cast<int>(attributes.integer("bits", 4, 8))),
      activation_block_(attributes.integer("step", kMinActivationBlock, kMaxActivationBlock)),
      block_(attributes.integer("block", kMinActivationBlock, kMaxSize)) {
  if (bits_ % 4 != 0 || (activation_block_ & (activation_block_ - 1)) != 0 || block_ % activation_block_ != 0) {
    attributes.report(fail("attribute 'bits' must be 4 or 8, 'step' 16, 32 or 64, and 'block' a multiple of 'step'"));
  }
}

Status BlockFormat::check(const Call& call, Index panels, Index depth) const {
  const Shape grids{panels, ceil_div(depth, block_), kPanel};
  OCTAVO_TRY(call.expect(kFirstInput, Type::kUint8, {panels, depth / (32 / bits_), kPanel, kQuad}));
  OCTAVO_TRY(call.expect(kFirstInput + 1, Type::kFloat, grids));
  OCTAVO_TRY(call.allow(kFirstInput + 2, Type::kUint8, grids));
  return call.allow(kFirstInput + 3, Type::kFloat, {panels * kPanel});
}

BlockWeights BlockFormat::weights(const Call& call, Index depth, Index column) const {
  const Index grid = column * ceil_div(depth, block_);
  const Tensor& zeros = call[kFirstInput + 2];
  return {bits_,
          depth,
          block_,
          call[kFirstInput].as<uint8_t>() + column * (depth * bits_ / 8),
          call[kFirstInput + 1].as<float>() + grid,
          zeros ? zeros.as<uint8_t>() + grid : nullptr,
          call[kFirstInput].as<uint8_t>() + call[kFirstInput].shape.size()};
}

const float* BlockFormat::bias(const Call& call, Index column) {
  return call[kFirstInput + 3] ? call[kFirstInput + 3].as<float>() + column : nullptr;
}

bool BlockCodes::reserve(Call& call, Index count, Index rows, const BlockFormat& format) {
  const bool widens = call.kernels.widens_blocks && format.bits() == 8 && rows > kDecodeRows;
  codes_ = code_scratch_.take<uint8_t>(call, checked_product({count, widens ? 3 : 1}));
  if (!codes_) return false;
  const Index blocks = count / format.activation_block();
  grids_ = {format.activation_block(), scale_scratch_.take<float>(call, blocks),
            zero_scratch_.take<int32_t>(call, 2 * blocks), nullptr, widens ? count : 0};
  if (!grids_.scales || !grids_.zeros) return false;
  if (format.needs_sums(call, rows)) grids_.sums = grids_.zeros + blocks;
  return true;
}

BlockGrids BlockCodes::grids_at(Index offset) const {
  const Index first = offset / grids_.block;
  return {grids_.block, grids_.scales + first, grids_.zeros + first, grids_.sums ? grids_.sums + first : nullptr,
          grids_.plane};
}

void BlockCodes::quantize(const Call& call, const float* x, Index count, Index offset) const {
  call.kernels.quantize_blocks(x, count, codes_ + offset, grids_at(offset));
}

void BlockCodes::fill_with_zeros(Index count, Index offset) const {
  const BlockGrids grids = grids_at(offset);
  const Index bytes = count / grids.block * size_of(Type::kFloat);
  for (Index copy = 0; copy < (grids.plane ? 3 : 1); ++copy)
    __builtin_memset(codes_ + offset + copy * grids.plane, 0, count);
  __builtin_memset(grids.scales, 0, bytes);
  __builtin_memset(grids.zeros, 0, bytes);
  if (grids.sums) __builtin_memset(grids.sums, 0, bytes);
}

void BlockCodes::multiply(Call& call, CodeRows left, Index offset, const BlockWeights& weights, const float* bias,
                          const Epilogue& epilogue, Index rows, Index columns) const {
  Lease lease;
  const bool unpacks = rows > (weights.bits == 4 ? kNibbleRows : kDecodeRows);
  void* scratch = unpacks ? lease.take<char>(call, kBlockScratch * weights.depth) : nullptr;
  if (unpacks && !scratch) return;
  left.codes = codes_ + offset;
  call.kernels.block_gemm({left, grids_at(offset), weights, bias, scratch}, epilogue, rows, columns);
}

}  // namespace octavo
