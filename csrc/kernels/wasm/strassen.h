// One level of Strassen's algorithm, in Winograd's form: seven passes in place of eight, with the same sums.
//
// Eight rows by one panel are a product of 2x2 blocks. The rows' blocks are the upper and lower four, by the even and
// odd codes of each quad. The weights' blocks are the even and odd ones, by the halves of the panel. The algorithm
// multiplies sums of blocks, which take at most 11 bits. It pays here alone, since both sides are copied and widened to
// 16 bits anyway, and the product is so slow that further copies hardly count.
#pragma once

#include "kernels/wasm/rows.h"

namespace octavo {
namespace {

class StrassenTiles {
 public:
  static constexpr Index kRows = Index{2} * kInterleaved;

  // With less, the additions cost as much as the eighth pass.
  static bool pays(const CodeRows& left, const Area& area) {
    constexpr Index kFewestRows = 32, kFewestColumns = 64, kFewestQuads = 48;
    const Index quads = row_bytes(left) / kQuad;
    return area.rows >= kFewestRows && area.columns >= kFewestColumns && quads >= kFewestQuads && quads <= kMostQuads;
  }

  StrassenTiles(const Int8Product& product, const Epilogue& epilogue)
      : product_(product), finish_(product, epilogue), quads_(row_bytes(product.left) / kQuad) {}

  // Leaves fewer than eight rows in `rest`.
  void cover(Area& rest) {
    const Index most = kMostTileQuads / quads_;
    for (Index turns = (rest.rows / kRows + most - 1) / most; turns > 0; --turns) {
      const Index tiles = rest.rows / kRows / turns;
      for (Index tile = 0; tile < tiles; ++tile) copy_rows(rest.row + tile * kRows, codes_of(tile));
      for_pieces<kLanes>(rest.columns, [&](Index offset, int lanes) OCTAVO_ALWAYS {
        const Strip strip{rest.row, tiles, rest.column + offset, lanes};
        copy_panel(product_.weights + strip.column * quads_ * kQuad);
        run(strip);
      });
      finish_.apply_table(rest.row, tiles * kRows, rest.column, rest.columns);
      rest.row += tiles * kRows;
      rest.rows -= tiles * kRows;
    }
  }

 private:
  static constexpr int kPasses = 7;
  static constexpr Index kMostTileQuads = 4096, kMostQuads = 1024;  // Two thirds of a megabyte of stack.

  // A pass is named after the sums that it leaves. The tile's left corners are kUpperLeft and kLowerLeft. Its right
  // ones are kUpperRight and kLower, each plus kRight.
  enum Pass { kFirst, kUpperLeft, kShared, kUpperRight, kLower, kLowerLeft, kRight, kZeros };
  // The sums that each pass starts from.
  static constexpr Pass kStarts[kPasses] = {kZeros, kFirst, kFirst, kShared, kShared, kLower, kZeros};

  OCTAVO_INLINE v128_t* codes_of(Index tile) { return codes_ + tile * kPasses * quads_; }
  // The gap spreads the passes' weights over the cache's sets.
  [[nodiscard]] OCTAVO_INLINE Index weight_stride() const { return (quads_ + 2) * kHalfParts; }

  __attribute__((noinline)) void copy_rows(Index row, v128_t* codes) const {
    const Index stride = quads_;
    for (Index half = 0; half < 2; ++half) {
      v128_t* to = codes + half * stride;
      interleave_rows(product_.left, row + half * kInterleaved, row + kRows,
                      [&](v128_t quads) OCTAVO_ALWAYS { *to++ = quads; });
    }
    for (v128_t* at = codes; at != codes + stride; ++at) {
      const auto upper = UnsignedShorts(at[0]), lower = UnsignedShorts(at[stride]);
      const UnsignedShorts a11 = upper & 255, a12 = upper >> 8, a21 = lower & 255, a22 = lower >> 8;
      const UnsignedShorts right = a21 + a22, shared = right - a11;
      const UnsignedShorts sides[kPasses] = {a11, a12, shared, a12 - shared, a11 - a21, a22, right};
      OCTAVO_UNROLL for (int i = 0; i < kPasses; ++i) { at[i * stride] = v128_t(sides[i]); }
    }
  }

  __attribute__((noinline)) void copy_panel(const int8_t* panel) {
    const Index stride = weight_stride();
    for (v128_t *at = weights_, *end = at + quads_ * kHalfParts; at != end; at += kHalfParts, panel += kVectorBytes) {
      const SignedQuads both = signed_quads(load_words(panel));
      OCTAVO_UNROLL for (int p = 0; p < kHalfParts; ++p) {
        const auto b11 = Shorts(both.even.part[p]), b12 = Shorts(both.even.part[kHalfParts + p]);
        const auto b21 = Shorts(both.odd.part[p]), b22 = Shorts(both.odd.part[kHalfParts + p]);
        const Shorts right = b12 - b11, shared = b22 - right;
        const Shorts sides[kPasses] = {b11, b21, shared, b22, b22 - b12, b21 - shared, right};
        OCTAVO_UNROLL for (int i = 0; i < kPasses; ++i) { at[i * stride + p] = v128_t(sides[i]); }
      }
    }
  }

  __attribute__((noinline)) void multiply(const v128_t* codes) {
    const Index quads = quads_, stride = weight_stride();
#pragma clang loop unroll(disable)
    for (int i = 0; i < kPasses; ++i, codes += quads)
      add_pass<kInterleaved, kHalfParts>(*sums_[kStarts[i]], *sums_[i], codes, codes + quads, weights_ + i * stride);
  }

  __attribute__((noinline)) void run(const Strip strip) {
    finish_.start_group<1>(strip.column);
    for (Index half = 0; half < 2 * strip.tiles; ++half) {
      const bool is_upper = half % 2 == 0;
      if (is_upper) multiply(codes_of(half / 2));
      const auto &left = sums_[is_upper ? kUpperLeft : kLowerLeft], &right = sums_[is_upper ? kUpperRight : kLower];
      const Index row = strip.row + half * kInterleaved;
      I32 sums[kInterleaved][1];
      finish_.start_sums(sums, row, strip.column);
      OCTAVO_UNROLL for (int r = 0; r < kInterleaved; ++r) {
        sums[r][0] = sums[r][0] + I32{left[r][0], left[r][1], wasm_i32x4_add(right[r][0], sums_[kRight][r][0]),
                                      wasm_i32x4_add(right[r][1], sums_[kRight][r][1])};
      }
      finish_.finish(sums, strip, row);
    }
  }

  const Int8Product& product_;
  Int8Finish finish_;
  const Index quads_;
  v128_t sums_[kPasses + 1][kInterleaved][kHalfParts] = {};
  alignas(64) v128_t codes_[kMostTileQuads * kPasses];
  alignas(64) v128_t weights_[(kMostQuads + 2) * kHalfParts * kPasses];
};

// Not inlined, so that its buffers and those of `multiply_interleaved` are not on the stack together.
__attribute__((noinline)) void multiply_by_strassen(const Int8Product& product, const Epilogue& epilogue, Area& rest) {
  if (StrassenTiles::pays(product.left, rest)) StrassenTiles(product, epilogue).cover(rest);
}

}  // namespace
}  // namespace octavo
