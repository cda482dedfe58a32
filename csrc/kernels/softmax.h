// The middle of attention: scale, mask and exponentiate one block of scores, and keep the running softmax right.
#pragma once

#include "kernels/codes.h"
#include "kernels/math.h"

namespace octavo {
namespace {

// Scales and masks a row in place, with minus infinity for keys that it cannot see, and returns its greatest score.
OCTAVO_INLINE float mask_row(const SoftmaxBlock& block, Index row) {
  float* scores = block.scores + row * block.stride;
  const Index visible = lesser(block.keys, greater<Index>(0, block.visible + row * block.visible_step));
  const F32 scale = splat(block.scale), fill = splat(block.fill), never = splat(-kInfinity);
  const float* bias = block.bias ? block.bias + row * block.bias_stride : nullptr;
  const uint8_t* mask = block.mask ? block.mask + row * block.mask_stride : nullptr;
  const I32 invert = splat_int(block.fills_where_true ? -1 : 0);
  F32 greatest = never;
  for_pieces<kLanes>(visible, OCTAVO_PIECE(Index at, int count) {
    F32 score = load(scores + at) * scale;
    if (bias && !block.fills_first) score = score + load(bias + at, count);
    if (mask) score = select((splat_int(0) < load_codes(mask + at, count)) ^ invert, score, fill);
    if (bias && block.fills_first) score = score + load(bias + at, count);
    if (count < kLanes) score = select(first_lanes(count), score, never);
    store(scores + at, score);
    greatest = max(score, greatest);
  });
  for (Index at = (visible + kLanes - 1) / kLanes * kLanes; at < block.keys; at += kLanes) store(scores + at, never);
  return reduce(greatest, [](F32 a, F32 b) { return max(a, b); });
}

template <int N>
OCTAVO_INLINE void exponentiate(float* scores, float origin, F32& total) {
  Bunch<N> x;
  OCTAVO_UNROLL for (int i = 0; i < N; ++i) { x.v[i] = load(scores + i * kLanes) - splat(origin); }
  x = exp(x);
  OCTAVO_UNROLL for (int i = 0; i < N; ++i) {
    store(scores + i * kLanes, x.v[i]);
    total = total + x.v[i];
  }
}

// While every key so far is masked, any finite origin gives the weights 0 rather than NaN.
OCTAVO_INLINE float origin_for(float greatest) { return greatest == -kInfinity ? 0 : greatest; }

void softmax_block(const SoftmaxBlock& arguments, Index rows) {
  const SoftmaxBlock block = arguments;
  for (Index row = 0; row < rows; ++row) {
    const float here = mask_row(block, row);
    if (block.first) {
      block.greatest[row] = here;
      block.total[row] = 0;
    } else if (here > block.greatest[row]) {
      const F32 shrink = exp(Bunch<1>{splat(block.greatest[row] - here)}).v[0];
      float* context = block.context + row * block.context_stride;
      for (Index at = 0; at < block.context_stride; at += kLanes) store(context + at, load(context + at) * shrink);
      block.total[row] *= shrink.part[0][0];
      block.greatest[row] = here;
    }
  }
  constexpr Index kBunchLanes = Index{kTileWidth} * kLanes;
  for (Index row = 0; row < rows; ++row) {
    float* scores = block.scores + row * block.stride;
    const float origin = origin_for(block.greatest[row]);
    F32 total = splat(0);
    Index at = 0;
    for (; at + kBunchLanes - kLanes < block.keys; at += kBunchLanes) exponentiate<kTileWidth>(scores + at, origin, total);
    for (; at < block.keys; at += kLanes) exponentiate<1>(scores + at, origin, total);
    block.total[row] += sum_lanes(total);
  }
}

void divide_rows(const float* x, Index x_stride, const float* divisors, Index rows, Index width, float* y, Index y_stride) {
  for (Index row = 0; row < rows; ++row, x += x_stride, y += y_stride) {
    const F32 divisor = splat(divisors[row]);
    for_pieces<kLanes>(width, OCTAVO_PIECE(Index at, int count) { store(y + at, load(x + at, count) / divisor, count); });
  }
}

}  // namespace
}  // namespace octavo
