// Quantizes activations in blocks, so that an outlier coarsens only its neighbours. Sixteen blocks go at once, each
// with a lane of its own, which takes the reductions and divisions out of the cost of a block.
#pragma once

#include "kernels/codes.h"

namespace octavo {
namespace {

// Lane i of the result combines all the lanes of rows[i], which are overwritten.
template <class Combine>
OCTAVO_INLINE I32 reduce_each(I32 (&rows)[kLanes], Combine combine) {
  OCTAVO_UNROLL for (int half = kLanes / 2; half > 0; half /= 2) {
    OCTAVO_UNROLL for (int i = 0; i < half; ++i) {
      const F32 a = from_bits(rows[i]), b = from_bits(rows[i + half]);
      rows[i] = combine(bits_of(zip<0>(a, b)), bits_of(zip<1>(a, b)));
    }
  }
  return rows[0];
}

template <int Vecs>
OCTAVO_INLINE void quantize_sixteen(const float* x, int count, uint8_t* codes, const BlockGrids& grids, Index first) {
  constexpr int kBlock = Vecs * kLanes;
  const int blocks = (count + kBlock - 1) / kBlock;
  const auto values = [&](int at) OCTAVO_ALWAYS { return at < count ? load(x + at, count - at) : splat(0); };
  I32 highs[kLanes], lows[kLanes];
  for (int b = 0; b < kLanes; ++b) {
    RangeFinder finder;
    OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { finder.include(values(b * kBlock + v * kLanes)); }
    highs[b] = finder.high;
    lows[b] = finder.low;
  }
  const F32 high = from_bits(reduce_each(highs, [](I32 a, I32 b) { return max(a, b); }));
  const F32 low = from_bits(reduce_each(lows, [](I32 a, I32 b) { return max_unsigned(a, b); }));
  // The floor keeps the reciprocal finite, and lets NaN through.
  const F32 scale = max(splat(1e-30F), (high - low) / splat(255)), reciprocal = splat(1) / scale;
  alignas(64) float reciprocals[kLanes];
  alignas(64) int32_t zeros[kLanes];
  store(reciprocals, reciprocal);
  store_words(zeros, nearest(splat(0) - low * reciprocal, {0, 255}));
  store(grids.scales + first, scale, blocks);
  store_bytes(grids.zeros + first, load_words(zeros), 4 * blocks);

  for_pieces<kVectorBytes>(Index{blocks} * kBlock, [&](Index start, int size) OCTAVO_ALWAYS {
    I32 steps[4];
    OCTAVO_UNROLL for (int i = 0; i < 4; ++i) {
      const int at = static_cast<int>(start) + i * kLanes, b = at / kBlock;
      steps[i] = round_to_int(values(at) * splat(reciprocals[b])) + splat_int(zeros[b]);
    }
    store_bytes(codes + start, narrow(steps[0], steps[1], steps[2], steps[3], 0), size);
  });
  if (!grids.sums) return;
  for (int b = 0; b < kLanes; ++b) {
    highs[b] = splat_int(0);
    for (int v = 0; v < Vecs && b < blocks; ++v)
      highs[b] = highs[b] + load_codes(codes + b * kBlock + v * kLanes) - splat_int(zeros[b]);
  }
  store_bytes(grids.sums + first, reduce_each(highs, [](I32 a, I32 b) { return a + b; }), 4 * blocks);
}

template <int Vecs>
void quantize_blocks_of(const float* x, Index total, uint8_t* codes, const BlockGrids& grids) {
  for_pieces<Vecs * kLanes * kLanes>(total, [&](Index start, int count) OCTAVO_ALWAYS {
    quantize_sixteen<Vecs>(x + start, count, codes + start, grids, start / (Index{Vecs} * kLanes));
  });
}

void quantize_blocks(const float* x, Index total, uint8_t* codes, const BlockGrids& grids) {
  if (grids.block == kLanes) return quantize_blocks_of<1>(x, total, codes, grids);
  if (grids.block == Index{2} * kLanes) return quantize_blocks_of<2>(x, total, codes, grids);
  quantize_blocks_of<4>(x, total, codes, grids);
}

}  // namespace
}  // namespace octavo
