// The middle of attention: scale, mask and exponentiate one chunk of scores, and keep the running softmax right.
#pragma once

#include "kernels/epilogue/math.h"
#include "kernels/quantize/codes.h"

namespace octavo {
namespace {

// Scales and masks a row in place, with minus infinity for keys that it cannot see, and returns each lane's greatest.
OCTAVO_INLINE F32 mask_row(const SoftmaxChunk& chunk, Index row) {
  float* scores = chunk.scores + row * chunk.stride;
  const Index visible = lesser(chunk.keys, greater<Index>(0, chunk.visible + row * chunk.visible_growth));
  const F32 scale = splat(chunk.scale), fill = splat(chunk.fill), never = splat(-kInfinity);
  const float* bias = chunk.bias ? chunk.bias + row * chunk.bias_stride : nullptr;
  const uint8_t* mask = chunk.mask ? chunk.mask + row * chunk.mask_stride : nullptr;
  const I32 invert = splat_int(chunk.fills_where_true ? -1 : 0);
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
    if (bias && !chunk.fills_first) each(add_bias);
    if (mask)
      each([&](F32 score, Index at, int left)
               OCTAVO_ALWAYS { return select((splat_int(0) < load_codes(mask + at, left)) ^ invert, score, fill); });
    if (bias && chunk.fills_first) each(add_bias);
    each([&](F32 score, Index at, int left) OCTAVO_ALWAYS {
      if (left < kLanes) score = select(first_lanes(left), score, never);
      store(scores + at, score);
      return score;
    });
    greatest = max(max(max(x[0], x[1]), max(x[2], x[3])), greatest);
  });
  for (Index at = (visible + kLanes - 1) / kLanes * kLanes; at < chunk.keys; at += kLanes) store(scores + at, never);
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

OCTAVO_INLINE void raise_greatest(const SoftmaxChunk& chunk, Index row, float score) {
  if (chunk.first) {
    chunk.greatest[row] = score;
    chunk.total[row] = 0;
  } else if (score > chunk.greatest[row]) {
    const F32 shrink = exp(Bunch<1>{splat(chunk.greatest[row] - score)}).v[0];
    float* context = chunk.context + row * chunk.context_stride;
    for (Index at = 0; at < chunk.context_stride; at += kLanes) store(context + at, load(context + at) * shrink);
    chunk.total[row] *= shrink.part[0][0];
    chunk.greatest[row] = score;
  }
}

// A reduction across lanes has a long latency, so the reductions of several rows are run together, where they overlap.
void softmax_chunk(const SoftmaxChunk& arguments, Index rows) {
  const SoftmaxChunk chunk = arguments;
  constexpr int kTogether = 12;
  for (Index first = 0; first < rows; first += kTogether) {
    const int together = up_to(rows - first, kTogether);
    F32 lanes[kTogether];
    for (int r = 0; r < together; ++r) lanes[r] = mask_row(chunk, first + r);
    for (int r = 0; r < together; ++r)
      raise_greatest(chunk, first + r, reduce(lanes[r], [](F32 a, F32 b) { return max(a, b); }));
    for (int r = 0; r < together; ++r) {
      lanes[r] = exponentiate_row(chunk.scores + (first + r) * chunk.stride, chunk.keys,
                                  origin_for(chunk.greatest[first + r]));
    }
    for (int r = 0; r < together; ++r) chunk.total[first + r] += sum_lanes(lanes[r]);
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

void softmax_columns(float* values, Index rows, Index columns) {
  for (float* top = values; top < values + columns; top += kLanes) {
    F32 greatest = load(top), total = splat(0);
    for (Index row = 1; row < rows; ++row) greatest = max(greatest, load(top + row * columns));
    for (Index row = 0; row < rows; ++row) {
      const F32 power = exp(Bunch<1>{load(top + row * columns) - greatest}).v[0];
      store(top + row * columns, power);
      total = total + power;
    }
    const F32 factor = splat(1) / total;
    for (Index row = 0; row < rows; ++row) store(top + row * columns, load(top + row * columns) * factor);
  }
}

}  // namespace
}  // namespace octavo
