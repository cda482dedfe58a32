// A depthwise convolution with any window, from codes to codes, for AVX2 without VNNI.
//
// There a quad has to be split into two pairs anyway. So the codes are zipped straight into pairs of taps, and the
// weights are widened once for all the results that use them.
#pragma once

#include "kernels/gemm/requantize.h"

namespace octavo {
namespace {

// How far apart the columns are that begin 64 results of the same channels.
OCTAVO_INLINE Index channel_period(Index channels) {
  return channels * kVectorBytes / lesser<Index>(channels & -channels, kVectorBytes);
}

// The weights and factors of 16 channels, in the zipped order.
class ZippedChannels {
 public:
  OCTAVO_INLINE ZippedChannels(const DepthwiseProduct& product, Index channel) : p_(product), channel_(channel) {}

  [[nodiscard]] OCTAVO_INLINE I32 tap(Index i) const {
    const I32 quads = zipped(p_.weights + (i / kQuad * (p_.channels + kChannelWrap) + channel_) * kQuad);
    return (quads << static_cast<int>(24 - 8 * (i % kQuad))) >> 24;
  }
  [[nodiscard]] OCTAVO_INLINE I32 pair(Index a, Index b) const { return (tap(a) & splat_int(0xFFFF)) | (tap(b) << 16); }
  [[nodiscard]] OCTAVO_INLINE I32 start() const { return zipped(p_.channel_sums + channel_) * splat_int(-p_.zero); }
  [[nodiscard]] OCTAVO_INLINE F32 factor(float inverse_scale) const {
    return from_bits(zipped(p_.channel_scales + channel_)) * splat(p_.scale * inverse_scale);
  }
  [[nodiscard]] OCTAVO_INLINE F32 bias(float inverse_scale) const {
    return p_.bias ? from_bits(zipped(p_.bias + channel_)) * splat(inverse_scale) : splat(0);
  }

 private:
  static OCTAVO_INLINE I32 zipped(const void* from) { return to_zipped_order(load_words(from)); }

  const DepthwiseProduct& p_;
  Index channel_;
};

constexpr Index kMostPairedTaps = 128;  // Their weights take half of L1.

__attribute__((noinline)) void multiply_tap_pairs(const DepthwiseProduct& product, const CodeFinish& finish, Index rows,
                                                  Index columns) {
  constexpr int kVecs = kVectorBytes / kLanes;
  const DepthwiseProduct p = product;
  const CodeFinish codes = finish;
  const Index period = channel_period(p.channels), pairs = (p.taps + 1) / 2;
  I32 weights[kMostPairedTaps / 2][kVecs], start[kVecs];
  F32 factor[kVecs], bias[kVecs];
  for (Index first = 0; first < lesser(period, columns); first += kVectorBytes) {
    for (int v = 0; v < kVecs; ++v) {
      const ZippedChannels channels(p, first % p.channels + Index{v} * kLanes);
      // An odd window's last pair takes a weight of 0 from the padding.
      for (Index i = 0; i < pairs; ++i) store_words(&weights[i][v], channels.pair(2 * i, 2 * i + 1));
      store_words(start + v, channels.start());
      store_words(factor + v, bits_of(channels.factor(codes.inverse_scale)));
      store_words(bias + v, bits_of(channels.bias(codes.inverse_scale)));
    }
    for (Index column = first; column < columns; column += period) {
      for (Index row = 0; row < rows; ++row) {
        const uint8_t* origin = p.codes + row * p.stride + column;
        I32 sums[kVecs];
        OCTAVO_UNROLL for (int v = 0; v < kVecs; ++v) { sums[v] = load_words(start + v); }
        for (Index i = 0; i < pairs; ++i) {
          const uint8_t *a = origin + p.tap_offsets[2 * i], *b = origin + p.tap_offsets[2 * i + 1];
          OCTAVO_UNROLL for (int v = 0; v < kVecs; ++v) {
            sums[v] = dot_pairs(sums[v], zip_shorts(load_shorts(a + v * kLanes), load_shorts(b + v * kLanes)),
                                load_words(&weights[i][v]));
          }
        }
        const int count = up_to(columns - column, kVectorBytes);
        uint8_t staged[kVectorBytes];
        uint8_t* out = element(codes.out, codes.stride, row, column);
        OCTAVO_UNROLL for (int v = 0; v < kVecs; ++v) {
          const F32 levels = fma(to_float(sums[v]), from_bits(load_words(factor + v)), from_bits(load_words(bias + v)));
          codes.narrower.store_zipped((count == kVectorBytes ? out : staged) + v * kLanes,
                                      codes.narrower.round(levels));
        }
        if (count < kVectorBytes) copy_part(out, staged, count);
      }
    }
  }
}

}  // namespace
}  // namespace octavo
