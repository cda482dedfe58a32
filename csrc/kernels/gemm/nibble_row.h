// The exact product of one row and one panel on x86 without VNNI, whatever their values.
//
// A single row cannot share the cost of widening the weights. Its codes are cut into low and high nibbles instead,
// whose products are so small that those of eight quads add up in 16 bits. That takes two multiplications and two
// additions for a quad, where the product that saturates takes two and one.
#pragma once

#include "kernels/gemm/int8_rows.h"

namespace octavo {
namespace {

class NibbleRow {
 public:
  static constexpr Index kMostDepth = 8192;

  // `depth` is in whole quads.
  __attribute__((noinline)) void split(const uint8_t* codes, Index depth) {
    depth_ = depth;
    all_pieces(codes, depth, [&](Index at, I32 piece) OCTAVO_ALWAYS {
      store_words(low_ + at, piece & splat_byte(15));
      store_words(high_ + at, (piece >> 4) & splat_byte(15));
      return true;
    });
  }

  __attribute__((noinline)) void multiply(const int8_t* panel, I32* product) const {
    constexpr Index kRound = Index{8} * kQuad;  // 8 * 2 * 15 * 128 fits in 16 bits.
    I32 sums = splat_int(0), low = sums, high = sums;
    const auto add = [&](Index k) OCTAVO_ALWAYS {
      prefetch_to_l2(reinterpret_cast<uintptr_t>(panel) + k * kPanel + 2048);
      const I32 weights = load_words(panel + k * kPanel);
      low = add_byte_products(low, splat_int(read<int32_t>(low_ + k)), weights);
      high = add_byte_products(high, splat_int(read<int32_t>(high_ + k)), weights);
    };
    const auto widen = [&]() OCTAVO_ALWAYS {
      sums = dot_pairs(dot_pairs(sums, low, splat_int(0x00010001)), high, splat_int(0x00100010));
      low = high = splat_int(0);
    };
    Index k = 0;
    for (; k + kRound <= depth_; k += kRound) {
      OCTAVO_UNROLL for (Index i = 0; i < kRound; i += kQuad) { add(k + i); }
      widen();
    }
    for (; k < depth_; k += kQuad) add(k);
    widen();
    store_words(product, sums);
  }

 private:
  alignas(64) uint8_t low_[kMostDepth];
  alignas(64) uint8_t high_[kMostDepth];
  Index depth_;
};

}  // namespace
}  // namespace octavo
