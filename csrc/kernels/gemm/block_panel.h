// What the products with a scale for each block share: reading their weights, and storing their totals.
#pragma once

#include "kernels/gemm/int8_gemm.h"

namespace octavo {
namespace {

// Walks one panel of weights, block by block.
template <int Bits>
class BlockPanel {
 public:
  OCTAVO_INLINE BlockPanel(const BlockWeights& w, Index panel)
      : codes_(w.codes + panel * w.depth * kPanel * Bits / 8), block_(w.block) {
    const Index first = panel * ((w.depth + w.block - 1) / w.block) * kPanel;
    scales_ = w.scales + first;
    zeros_ = w.zeros ? w.zeros + first : nullptr;
  }

  // Call before reading the next `depth` weights of each column, which must lie within one block.
  OCTAVO_INLINE void begin(Index depth) {
    if (left_ == 0) {
      scale = load(scales_);
      prefetch_to_l2(reinterpret_cast<uintptr_t>(scales_) + kAhead / 4);
      scales_ += kPanel;
      if (zeros_) {
        zero = load_codes(zeros_) - splat_int(Bits == 8 ? 128 : 0);
        if constexpr (Bits == 4) shift_ = shift_for(zero);
        zeros_ += kPanel;
      }
      left_ = block_;
    }
    left_ -= depth;
  }

#ifdef OCTAVO_MULTIPLIES_BY_LANE
  // Calls use(quad, p, weights) on each register of the next two quads, as signed bytes. 4-bit ones have their zero
  // point taken off.
  template <class Use>
  OCTAVO_INLINE void next_registers(Use use) {
    OCTAVO_UNROLL for (int line = 0; line < Bits / 4; ++line) {
      prefetch_to_l2(reinterpret_cast<uintptr_t>(codes_) + kAhead + line * kVectorBytes);
    }
    OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
      const auto bytes = uint8x16_t(register_at(codes_, p)), zeros = uint8x16_t(shift_.part[p]);
      use(0, p, IntRegister(Bits == 4 ? (bytes & 15) - zeros : bytes));
      use(1, p, Bits == 4 ? IntRegister((bytes >> 4) - zeros) : register_at(codes_, kParts + p));
    }
    codes_ += Bits * kVectorBytes / 4;
  }
  OCTAVO_INLINE void next(I32* quads) {
    next_registers([&](int quad, int p, IntRegister weights) OCTAVO_ALWAYS { quads[quad].part[p] = weights; });
  }
  static OCTAVO_INLINE I32 shift_for(I32 zeros) { return zeros * splat_byte(1); }
#else
  // The next two quads, as signed bytes. 4-bit ones have their zero point taken off, with no borrow between bytes.
  OCTAVO_INLINE void next(I32* quads) {
    const I32 bytes = load_words(codes_);
    prefetch_to_l2(reinterpret_cast<uintptr_t>(codes_) + kAhead);
    if constexpr (Bits == 4) {
      quads[0] = ((bytes & splat_byte(15)) + shift_) ^ splat_byte(128);
      quads[1] = (((bytes >> 4) & splat_byte(15)) + shift_) ^ splat_byte(128);
    } else {
      prefetch_to_l2(reinterpret_cast<uintptr_t>(codes_) + kAhead + kVectorBytes);
      quads[0] = bytes;
      quads[1] = load_words(codes_ + kVectorBytes);
    }
    codes_ += Bits * kVectorBytes / 4;
  }
  static OCTAVO_INLINE I32 shift_for(I32 zeros) { return (splat_int(128) - zeros) * splat_byte(1); }
#endif

  F32 scale = splat(0);
  I32 zero = splat_int(0);  // Only 8-bit weights still need it.

 private:
  static constexpr uintptr_t kAhead = 4096;  // The hardware's prefetch stops at each page.

  const uint8_t* codes_;
  const float* scales_;
  const uint8_t* zeros_;
  Index block_, left_ = 0;
  I32 shift_ = shift_for(splat_int(8));
};

OCTAVO_INLINE I32 quad_of(const uint8_t* codes) { return splat_int(read<int32_t>(codes)); }
OCTAVO_INLINE UnsignedQuads quad_at(const uint8_t* codes) { return unsigned_quads(quad_of(codes)); }

template <int Rows, int Vecs>
OCTAVO_INLINE void finish_totals(F32 (&totals)[Rows][Vecs], const BlockProduct& p, const FloatFinish& finish,
                                 const Strip& strip, Index row) {
  if (p.bias) {
    OCTAVO_FOR_TILE (r, v) totals[r][v] = totals[r][v] + load(p.bias + strip.column + v * kLanes);
  }
  finish.finish(totals, strip, row);
}

}  // namespace
}  // namespace octavo
