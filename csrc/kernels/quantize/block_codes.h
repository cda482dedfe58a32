// Quantizes activations in blocks, so that an outlier coarsens only its neighbours. Sixteen blocks go at once, each
// with a lane of its own, which takes the reductions and divisions out of the cost of a block.
#pragma once

#include "kernels/quantize/dynamic_codes.h"

namespace octavo {
namespace {

template <int Vecs>
OCTAVO_INLINE void quantize_sixteen(const float* x, int count, uint8_t* codes, const BlockGrids& grids, Index first) {
  constexpr int kBlock = Vecs * kLanes;
  const int blocks = (count + kBlock - 1) / kBlock;
  const auto values = [&](int at) OCTAVO_ALWAYS { return at < count ? load(x + at, count - at) : splat(0); };
  const Ranges ranges = ranges_of([&](int b) OCTAVO_ALWAYS {
    RangeFinder finder;
    OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { finder.include(values(b * kBlock + v * kLanes)); }
    return finder;
  });
  // The floor keeps the reciprocal finite, and lets NaN through.
  const F32 scale = max(splat(1e-30F), (ranges.high - ranges.low) / splat(255)), reciprocal = splat(1) / scale;
  alignas(64) float reciprocals[kLanes];
  alignas(64) int32_t zeros[kLanes];
  store(reciprocals, reciprocal);
  store_words(zeros, nearest(splat(0) - ranges.low * reciprocal, {0, 255}));
  store(grids.scales + first, scale, blocks);
  store_bytes(grids.zeros + first, load_words(zeros), 4 * blocks);

  for_pieces<kVectorBytes>(Index{blocks} * kBlock, [&](Index start, int size) OCTAVO_ALWAYS {
    I32 levels[4];
    OCTAVO_UNROLL for (int i = 0; i < 4; ++i) {
      const int at = static_cast<int>(start) + i * kLanes, b = at / kBlock;
      levels[i] = round_to_int(values(at) * splat(reciprocals[b])) + splat_int(zeros[b]);
    }
    const I32 bytes = narrow(levels[0], levels[1], levels[2], levels[3], 0);
    store_bytes(codes + start, bytes, size);
#ifdef OCTAVO_WIDENS_QUADS
    if (grids.plane == 0) return;
    store_bytes(codes + start + grids.plane, unsigned_quads(bytes).even, size);
    store_bytes(codes + start + 2 * grids.plane, unsigned_quads(bytes).odd, size);
#endif
  });
  if (!grids.sums) return;
  I32 sums[kLanes];
  for (int b = 0; b < kLanes; ++b) {
    sums[b] = splat_int(0);
    for (int v = 0; v < Vecs && b < blocks; ++v)
      sums[b] = sums[b] + load_codes(codes + b * kBlock + v * kLanes) - splat_int(zeros[b]);
  }
  store_bytes(grids.sums + first, reduce_each(sums, [](I32 a, I32 b) { return a + b; }), 4 * blocks);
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
