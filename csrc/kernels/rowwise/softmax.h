// The middle of attention: scale, mask and exponentiate one block of scores, and keep the running softmax right.
#pragma once

#include "kernels/epilogue/math.h"
#include "kernels/quantize/codes.h"

namespace octavo {
namespace {

// Scales and masks a row in place, with minus infinity for keys that it cannot see, and returns each lane's greatest.
OCTAVO_INLINE F32 mask_row(const SoftmaxBlock& block, Index row) {
  float* scores = block.scores + row * block.stride;
  const Index visible = lesser(block.keys, greater<Index>(0, block.visible + row * block.visible_step));
  const F32 scale = splat(block.scale), fill = splat(block.fill), never = splat(-kInfinity);
  const float* bias = block.bias ? block.bias + row * block.bias_stride : nullptr;
  const uint8_t* mask = block.mask ? block.mask + row * block.mask_stride : nullptr;
  const I32 invert = splat_int(block.fills_where_true ? -1 : 0);
  F32 greatest = never;
  for_pieces<4 * kLanes>(visible, [&](Index start, int count) OCTAVO_ALWAYS {
    F32 x[4];
    const auto each = [&](auto change) OCTAVO_ALWAYS {
      OCTAVO_UNROLL for (int i = 0; i < 4; ++i) {
        x[i] = i * kLanes < count ? change(x[i], start + i * kLanes, count - i * kLanes) : never;
      }
    };
    const auto add_bias = [&](F32 score, Index at, int left) OCTAVO_ALWAYS { return score + load(bias + at, left); };
    OCTAVO_UNROLL for (int i = 0; i < 4; ++i) {
      x[i] = i * kLanes < count ? load(scores + start + i * kLanes) * scale : never;
    }
    if (bias && !block.fills_first) each(add_bias);
    if (mask)
      each([&](F32 score, Index at, int left)
               OCTAVO_ALWAYS { return select((splat_int(0) < load_codes(mask + at, left)) ^ invert, score, fill); });
    if (bias && block.fills_first) each(add_bias);
    each([&](F32 score, Index at, int left) OCTAVO_ALWAYS {
      if (left < kLanes) score = select(first_lanes(left), score, never);
      store(scores + at, score);
      return score;
    });
    greatest = max(max(max(x[0], x[1]), max(x[2], x[3])), greatest);
  });
  for (Index at = (visible + kLanes - 1) / kLanes * kLanes; at < block.keys; at += kLanes) store(scores + at, never);
  return greatest;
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

OCTAVO_INLINE F32 exponentiate_row(float* scores, Index keys, float origin) {
  constexpr Index kBunchLanes = Index{kTileWidth} * kLanes;
  F32 total = splat(0);
  Index at = 0;
  for (; at + kBunchLanes - kLanes < keys; at += kBunchLanes) exponentiate<kTileWidth>(scores + at, origin, total);
  for (; at < keys; at += kLanes) exponentiate<1>(scores + at, origin, total);
  return total;
}

OCTAVO_INLINE void raise_greatest(const SoftmaxBlock& block, Index row, float score) {
  if (block.first) {
    block.greatest[row] = score;
    block.total[row] = 0;
  } else if (score > block.greatest[row]) {
    const F32 shrink = exp(Bunch<1>{splat(block.greatest[row] - score)}).v[0];
    float* context = block.context + row * block.context_stride;
    for (Index at = 0; at < block.context_stride; at += kLanes) store(context + at, load(context + at) * shrink);
    block.total[row] *= shrink.part[0][0];
    block.greatest[row] = score;
  }
}

// A reduction across lanes is one long chain, so those of several rows get a loop of their own, where they overlap.
void softmax_block(const SoftmaxBlock& arguments, Index rows) {
  const SoftmaxBlock block = arguments;
  constexpr int kTogether = 12;
  for (Index first = 0; first < rows; first += kTogether) {
    const int together = up_to(rows - first, kTogether);
    F32 lanes[kTogether];
    for (int r = 0; r < together; ++r) lanes[r] = mask_row(block, first + r);
    for (int r = 0; r < together; ++r)
      raise_greatest(block, first + r, reduce(lanes[r], [](F32 a, F32 b) { return max(a, b); }));
    for (int r = 0; r < together; ++r) {
      lanes[r] = exponentiate_row(block.scores + (first + r) * block.stride, block.keys,
                                  origin_for(block.greatest[first + r]));
    }
    for (int r = 0; r < together; ++r) block.total[first + r] += sum_lanes(lanes[r]);
  }
}

void divide_rows(const float* x, Index x_stride, const float* divisors, Index rows, Index width, float* y,
                 Index y_stride) {
  for (Index row = 0; row < rows; ++row, x += x_stride, y += y_stride) {
    const F32 factor = splat(1 / divisors[row]);
    for_pieces<kLanes>(width,
                       [&](Index at, int count) OCTAVO_ALWAYS { store(y + at, load(x + at, count) * factor, count); });
  }
}

}  // namespace
}  // namespace octavo
