// A tile of one panel for i8mm, in which each register holds the sums of two rows and two columns.
//
// Its product wants two quads of a column side by side, where a panel has them in consecutive vectors. Zipping those
// takes a third as long as multiplying them by six rows, so weights that many tiles use are zipped beforehand.
#pragma once

#include "kernels/arm/by_lane.h"

namespace octavo {
namespace {

// Writes two vectors: each column's two quads, column after column.
OCTAVO_INLINE void store_zipped(void* to, void* next, I32 first, I32 second) {
  store_words(to, bits_of(zip<0>(from_bits(first), from_bits(second))));
  store_words(next, bits_of(zip<1>(from_bits(first), from_bits(second))));
}

template <int Rows>
class MatrixTile {
 public:
  static constexpr int kPairs = (Rows + 1) / 2, kRegisters = 2 * kParts;

  IntRegister sums[kPairs][kRegisters] = {};

  OCTAVO_INLINE void take(const I32 (&plain)[Rows][1]) {
    OCTAVO_UNROLL for (int i = 0; i < kPairs * kRegisters; ++i) {
      const int pair = i / kRegisters, at = i % kRegisters;
      sums[pair][at] = join_halves(plain[2 * pair][0].part[at / 2], plain[second_of(pair)][0].part[at / 2], at % 2);
    }
  }
  OCTAVO_INLINE void give(I32 (&plain)[Rows][1]) const {
    OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        plain[r][0].part[p] = join_halves(sums[r / 2][2 * p], sums[r / 2][2 * p + 1], r % 2);
      }
    }
  }

  // Adds four quads of the depth, from `k` on in each row.
  OCTAVO_INLINE void add_zipped(const uint8_t* const (&rows)[Rows], Index k, const void* weights) {
    IntRegister codes[2][kPairs];
    OCTAVO_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      const IntRegister a = load_run<kLaneBytes>(rows[2 * pair] + k),
                        b = load_run<kLaneBytes>(rows[second_of(pair)] + k);
      codes[0][pair] = join_halves(a, b, 0);
      codes[1][pair] = join_halves(a, b, 1);
    }
    OCTAVO_UNROLL for (int i = 0; i < 2 * kRegisters; ++i) {
      add(i % kRegisters, codes[i / kRegisters], register_at(weights, i));
    }
  }

  // Adds one quad or two, with the weights as they are packed.
  template <int Quads>
  OCTAVO_INLINE void add_packed(const uint8_t* const (&rows)[Rows], Index k, const void* weights) {
    IntRegister codes[kPairs];
    OCTAVO_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      codes[pair] = join_halves(load_run<Quads * kQuad>(rows[2 * pair] + k),
                                load_run<Quads * kQuad>(rows[second_of(pair)] + k), 0);
    }
    OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
      const auto first = int32x4_t(register_at(weights, p));
      const auto last = int32x4_t(register_at(weights, (Quads - 1) * kParts + p));
      add(2 * p, codes, IntRegister(vzip1q_s32(first, last)));
      add(2 * p + 1, codes, IntRegister(vzip2q_s32(first, last)));
    }
  }

 private:
  // An odd row is paired with itself.
  static constexpr int second_of(int pair) { return lesser(2 * pair + 1, Rows - 1); }

  OCTAVO_INLINE void add(int at, const IntRegister (&codes)[kPairs], IntRegister columns) {
    OCTAVO_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      sums[pair][at] = matrix_dot(sums[pair][at], codes[pair], columns);
    }
  }
};

}  // namespace
}  // namespace octavo
