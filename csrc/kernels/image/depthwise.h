// Depthwise convolution with four taps in each lane, so that it runs on the same dot product as the GEMM.
//
// A line of pixels is one flat run, and the weights wrap around with the channels. Every vector is full, whatever the
// number of channels.
#pragma once

#ifdef OCTAVO_ZIPS_SHORTS
#include "kernels/image/sliding_pairs.h"
#else
#include "kernels/image/sliding_window.h"
#endif

namespace octavo {
namespace {

class DepthwiseTiles {
 public:
  static constexpr int Vecs = 4;  // NOLINT(readability-identifier-naming): as the tile macro names it

  DepthwiseTiles(const DepthwiseProduct& product, const Epilogue& epilogue, const CodeFinish& codes)
      : product_(product), floats_(epilogue), codes_(codes) {}

  template <int Rows, bool HasZeros>
  __attribute__((noinline)) void run(Index row, Index columns) const {
    const DepthwiseProduct p = product_;
    const F32 scale = splat(p.scale * codes_.inverse_scale), inverse_scale = splat(codes_.inverse_scale);
    const Index wrap = kVectorBytes % p.channels;
    for (Index column = 0, channel = 0; column < columns; column += kVectorBytes) {
      I32 sums[Rows][Vecs];
#ifdef OCTAVO_MULTIPLIES_BY_LANE
      OCTAVO_FOR_TILE (r, v)
        sums[r][v] = sum_taps<HasZeros>(p, p.codes + (row + r) * p.stride + column + v * kLanes, channel + v * kLanes);
#else
      OCTAVO_FOR_TILE (r, v) sums[r][v] = load_words(p.channel_sums + channel + v * kLanes) * splat_int(-p.zero);
      multiply<Rows, HasZeros>(sums, p, p.codes + row * p.stride + column, channel);
#endif
      F32 y[Rows][Vecs];
      OCTAVO_FOR_TILE (r, v) {
        const F32 bias = p.bias ? load(p.bias + channel + v * kLanes) * inverse_scale : splat(0);
        y[r][v] = fma(to_float(sums[r][v]), load(p.channel_scales + channel + v * kLanes) * scale, bias);
      }
      finish(y, row, column, up_to(columns - column, kVectorBytes));
      channel += channel + wrap < p.channels ? wrap : wrap - p.channels;
    }
  }

 private:
#ifdef OCTAVO_MULTIPLIES_BY_LANE
  // One vector at a time, since the gathered taps of four would take half of the registers.
  template <bool HasZeros>
  static OCTAVO_INLINE I32 sum_taps(const DepthwiseProduct& p, const uint8_t* codes, Index channel) {
    const int8_t* weights = p.weights + channel * kQuad;
    I32 sums = depthwise_start(p, channel), totals = splat_int(0);
    asm("" : "+r"(codes));  // Otherwise GCC adds up its terms again for each tap.
    for (Index tap = 0; tap < p.taps; tap += kQuad, weights += (p.channels + kChannelWrap) * kQuad) {
      const SignedQuads ones = signed_quads(splat_int(0x01010101 >> (8 * (kQuad - up_to(p.taps - tap, kQuad)))));
      I32 lines[kQuad], quads[Vecs];
      OCTAVO_UNROLL for (int i = 0; i < kQuad; ++i) { lines[i] = load_tap(codes + p.tap_offsets[tap + i]); }
      interleave(lines, quads);
      sums = dot(sums, offset_quads(quads[0]), signed_quads(load_words(weights)));
      if constexpr (HasZeros) totals = dot(totals, offset_quads(quads[0]), ones);
    }
    return HasZeros ? sums - totals * load_words(p.channel_zeros + channel) : sums;
  }
#endif

  template <int Rows, bool HasZeros>
  static OCTAVO_INLINE void multiply(I32 (&sums)[Rows][Vecs], const DepthwiseProduct& p, const uint8_t* codes,
                                     Index channel) {
    const int8_t* weights = p.weights + channel * kQuad;
    I32 totals[Rows][Vecs] = {};
    for (Index tap = 0; tap < p.taps; tap += kQuad, weights += (p.channels + kChannelWrap) * kQuad) {
      const SignedQuads ones = signed_quads(splat_int(0x01010101 >> (8 * (kQuad - up_to(p.taps - tap, kQuad)))));
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        I32 lines[kQuad], quads[Vecs];
        if (tap + 1 == p.taps) {  // An odd square leaves one tap over, which needs only widening.
          OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
            quads[v] = load_codes(codes + r * p.stride + p.tap_offsets[tap] + v * kLanes);
          }
        } else {
          OCTAVO_UNROLL for (int i = 0; i < kQuad; ++i) {
            lines[i] = load_words(codes + r * p.stride + p.tap_offsets[tap + i]);
          }
          interleave(lines, quads);
        }
        OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
          sums[r][v] = dot(sums[r][v], unsigned_quads(quads[v]), signed_quads(load_words(weights + v * kVectorBytes)));
          if constexpr (HasZeros) totals[r][v] = dot(totals[r][v], unsigned_quads(quads[v]), ones);
        }
      }
    }
    if constexpr (HasZeros) {
      OCTAVO_FOR_TILE (r, v)
        sums[r][v] = sums[r][v] - totals[r][v] * load_words(p.channel_zeros + channel + v * kLanes);
    }
  }

  template <int Rows>
  OCTAVO_INLINE void finish(F32 (&y)[Rows][Vecs], Index row, Index column, int count) const {
    const Strip strip{row, 1, column, count - (Vecs - 1) * kLanes};
    if (codes_.applies) return codes_.finish<true>(y, strip, row);
    if (count == kVectorBytes) return floats_.finish(y, strip, row);
    floats_.finish_in_memory(y, strip, row);
  }

  const DepthwiseProduct& product_;
  const FloatFinish floats_;
  const CodeFinish codes_;
};

bool can_slide(const DepthwiseProduct& product, const CodeFinish& finish, Index rows) {
  constexpr Index kFewestRows = 3;  // To pay for loading the weights.
  return (product.vertical_stride == 1 || product.vertical_stride == 2) && !product.channel_zeros && finish.applies &&
         !finish.residual && rows >= kFewestRows;
}

void depthwise(const DepthwiseProduct& product, const Epilogue& epilogue, Index rows, Index columns) {
  // Rows that run together share the loads of weights and of factors.
  constexpr int kTogether = kTileSums >= 16 ? 4 : 1;
  const CodeFinish codes(epilogue, true);
  if (can_slide(product, codes, rows) && columns >= SlidingWindow::kFewestColumns) {
    SlidingWindow(product, codes).run(rows, columns);
    return codes.apply_table(0, rows, 0, columns);
  }
#ifdef OCTAVO_ZIPS_SHORTS
  if (codes.applies && !codes.residual && !product.channel_zeros && product.taps <= kMostPairedTaps) {
    multiply_tap_pairs(product, codes, rows, columns);
    return codes.apply_table(0, rows, 0, columns);
  }
#endif
  const DepthwiseTiles tiles(product, epilogue, codes);
  Index row = 0;
  for (; !product.channel_zeros && row + kTogether <= rows; row += kTogether) tiles.run<kTogether, false>(row, columns);
  for (; !product.channel_zeros && kTogether > 2 && row + 2 <= rows; row += 2)
    tiles.run<lesser(2, kTogether), false>(row, columns);
  for (; !product.channel_zeros && row < rows; ++row) tiles.run<1, false>(row, columns);
  for (; row < rows; ++row) tiles.run<1, true>(row, columns);
  codes.apply_table(0, rows, 0, columns);
}

}  // namespace
}  // namespace octavo
