// Attention's products of 16-bit codes on Arm, where `smlal` has only half the rate of a float multiply-add.
//
// Each code is split into two signed bytes, 256 high + low. Then, by Horner's rule,
//   sum(a b) = (sum(high high) * 256 + sum(high low + low high)) * 256 + sum(low low)
// which takes one register for each sum, and wraps as the products of words do. Four products of bytes make one of
// codes, so `sdot` has the rate of floats, and i8mm twice that.
#pragma once

#include "kernels/arm/by_lane.h"
#ifdef OCTAVO_MULTIPLIES_MATRICES
#include "kernels/arm/matrix_tile.h"
#endif

namespace octavo {
namespace {

// How many consecutive words of a lane are split together. Their low bytes take the place of the first half of them.
#ifdef OCTAVO_MULTIPLIES_MATRICES
constexpr int kWordGroup = 4;
#else
constexpr int kWordGroup = 2;
#endif

struct SplitQuads {
  I32 low, high;
};
OCTAVO_INLINE SplitQuads split_codes(I32 first, I32 second) {
  SplitQuads quads;
  OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
    const auto a = int16x8_t(first.part[p]), b = int16x8_t(second.part[p]);
    // A negative low byte borrows from the high one.
    const int16x8_t half = vdupq_n_s16(128);
    quads.low.part[p] = IntRegister(vtrn1q_s8(int8x16_t(a), int8x16_t(b)));
    quads.high.part[p] = IntRegister(vtrn2q_s8(int8x16_t(vqaddq_s16(a, half)), int8x16_t(vqaddq_s16(b, half))));
  }
  return quads;
}

// Writes `count` vectors, `along` apart, in the form that `multiply_split` reads. Vector i has the codes of words(i).
template <class Words>
OCTAVO_INLINE void store_split(int32_t* to, Index count, Index along, Words words) {
  for (Index i = 0; i < count; i += kWordGroup, to += kWordGroup * along) {
    const SplitQuads first = split_codes(words(i), words(i + 1));
#ifdef OCTAVO_MULTIPLIES_MATRICES
    const SplitQuads second = split_codes(words(i + 2), words(i + 3));
    store_zipped(to, to + along, first.low, second.low);
    store_zipped(to + 2 * along, to + 3 * along, first.high, second.high);
#else
    store_words(to, first.low);
    store_words(to + along, first.high);
#endif
  }
}
OCTAVO_INLINE void split_words(int32_t* words, Index count, Index along) {
  store_split(words, count, along, [&](Index i) OCTAVO_ALWAYS { return load_words(words + i * along); });
}

// Only half of the vector pipelines can shift, so every other sum has its bytes moved by a table instead.
OCTAVO_INLINE IntRegister times_256(IntRegister sums, bool by_table) {
  constexpr uint8x16_t kUpOneByte = {255, 0, 1, 2, 255, 4, 5, 6, 255, 8, 9, 10, 255, 12, 13, 14};
  return by_table ? IntRegister(vqtbl1q_u8(uint8x16_t(sums), kUpOneByte)) : IntRegister(UintRegister(sums) << 8);
}

// Sum [r] is that of lane `row + r` of `left`, whose vectors are adjacent, times each lane of `right`.
OCTAVO_INLINE void multiply_split(I32 (&sums)[kRegisterLanes][1], const int32_t* left, Index row, const int32_t* right,
                                  Index along, Index count) {
  constexpr int kQuads = kWordGroup / 2;  // Of low bytes in a group, and of high ones.
#ifdef OCTAVO_MULTIPLIES_MATRICES
  MatrixTile<kRegisterLanes> tile;
  auto& registers = tile.sums;
  const auto add = [&](const int32_t* rows, const int32_t* columns) OCTAVO_ALWAYS {
    const IntRegister pairs[2] = {register_at(rows, 0), register_at(rows, 1)};
    OCTAVO_UNROLL for (int i = 0; i < 2 * kParts; ++i) {
      const IntRegister two = register_at(columns + i / kParts * along, i % kParts);
      OCTAVO_UNROLL for (int j = 0; j < 2; ++j) { registers[j][i] = signed_matrix_dot(registers[j][i], pairs[j], two); }
    }
  };
#else
  IntRegister registers[kRegisterLanes][kParts] = {};
  const auto add = [&](const int32_t* rows, const int32_t* columns) OCTAVO_ALWAYS {
    const IntRegister shared = register_at(rows, 0);
    OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
      const IntRegister quads = register_at(columns, p);
      OCTAVO_UNROLL for (int r = 0; r < kRegisterLanes; ++r) {
        registers[r][p] = signed_dot_by_lane(registers[r][p], quads, shared, r);
      }
    }
  };
#endif
  const Index left_high = Index{kQuads} * kLanes, right_high = kQuads * along;
  const auto for_groups = [&](auto body) OCTAVO_ALWAYS {
    const int32_t *a = left + row * kQuads, *b = right, *end = a + count * kLanes;
    do {
      body(a, b);
      a += Index{kWordGroup} * kLanes, b += kWordGroup * along;
    } while (a != end);
  };
  const auto carry = [&]() OCTAVO_ALWAYS {
    OCTAVO_UNROLL for (auto& some : registers) {
      OCTAVO_UNROLL for (size_t i = 0; i < sizeof some / sizeof *some; ++i) {
        some[i] = times_256(some[i], i % 2 != 0);
      }
    }
  };
  for_groups([&](const int32_t* a, const int32_t* b) OCTAVO_ALWAYS { add(a + left_high, b + right_high); });
  carry();
  for_groups([&](const int32_t* a, const int32_t* b) OCTAVO_ALWAYS { add(a + left_high, b), add(a, b + right_high); });
  carry();
  for_groups(add);
#ifdef OCTAVO_MULTIPLIES_MATRICES
  tile.give(sums);
#else
  OCTAVO_UNROLL for (int r = 0; r < kRegisterLanes; ++r) {
    OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) { sums[r][0].part[p] = registers[r][p]; }
  }
#endif
}

}  // namespace
}  // namespace octavo
