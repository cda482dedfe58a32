// Exact products of bytes on x86 without VNNI, for registers of either width. `multiply_bytes` is vpmaddubsw.
#pragma once

#include "simd/vector.h"

namespace octavo {
namespace {

using Shorts = int16_t __attribute__((vector_size(OCTAVO_REGISTER_BYTES)));
using UnsignedShorts = uint16_t __attribute__((vector_size(OCTAVO_REGISTER_BYTES)));

// vpmaddubsw saturates, so the even and the odd bytes are widened to 16 bits for vpmaddwd, which is exact.
#define OCTAVO_WIDENS_QUADS
struct UnsignedQuads {
  I32 even, odd;
};
struct SignedQuads {
  I32 even, odd;
};
template <class Lanes>
OCTAVO_INLINE I32 high_bytes(I32 v) {
  OCTAVO_EACH_PART(I32, IntRegister(Lanes(v.part[p]) >> 8));
}
OCTAVO_INLINE UnsignedQuads unsigned_quads(I32 bytes) {
  return {bytes & splat_int(0x00FF00FF), high_bytes<UnsignedShorts>(bytes)};
}
OCTAVO_INLINE SignedQuads signed_quads(I32 bytes) {
  return {high_bytes<Shorts>(bytes << 8), high_bytes<Shorts>(bytes)};
}

// Assembly keeps each product next to its add. Left to reassociate them, compilers run out of registers.
OCTAVO_INLINE IntRegister add_pairs(IntRegister sums, IntRegister a, IntRegister b) {
  IntRegister products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
  return sums;
}
OCTAVO_INLINE I32 dot_pairs(I32 sums, I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, add_pairs(sums.part[p], a.part[p], b.part[p]));
}
OCTAVO_INLINE I32 dot(I32 sums, UnsignedQuads a, SignedQuads b) {
  return dot_pairs(dot_pairs(sums, a.even, b.even), a.odd, b.odd);
}

// Three instructions in place of four, where the values allow it.
#define OCTAVO_MULTIPLIES_BYTES
constexpr IntRegister kOnePairs = IntRegister{} + 0x00010001, kOneBytes = IntRegister{} + 0x01010101;

// Like `dot`, but the sum of each pair of products saturates at 16 bits.
OCTAVO_INLINE IntRegister dot_saturating(IntRegister sums, IntRegister codes, IntRegister weights) {
  IntRegister products;
  asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sums), "=&v"(products)
      : "v"(codes), "v"(weights), OCTAVO_SPARE_OPERAND(kOnePairs));
  return sums;
}
OCTAVO_INLINE I32 dot_saturating(I32 sums, I32 codes, I32 weights) {
  OCTAVO_EACH_PART(I32, dot_saturating(sums.part[p], codes.part[p], weights.part[p]));
}

// Adds what `dot_saturating` lost. One product always fits in 16 bits, and so does the loss.
OCTAVO_INLINE IntRegister add_saturated(IntRegister sums, IntRegister codes, IntRegister weights) {
  const auto times = [&](IntRegister w) OCTAVO_ALWAYS { return UnsignedShorts(multiply_bytes(codes, w)); };
  const UnsignedShorts lost = times(weights & 0x00FF00FF) + times(weights & ~0x00FF00FF) - times(weights);
  return add_pairs(sums, IntRegister(lost), kOnePairs);
}
OCTAVO_INLINE I32 add_saturated(I32 sums, I32 codes, I32 weights) {
  OCTAVO_EACH_PART(I32, add_saturated(sums.part[p], codes.part[p], weights.part[p]));
}

OCTAVO_INLINE bool any_above_256(const UnsignedShorts (&sums)[kParts]) {
  UnsignedShorts greatest = sums[0];
  OCTAVO_UNROLL for (const UnsignedShorts sum : sums) greatest = greatest > sum ? greatest : sum;
  return any_true(IntRegister(greatest > 256));
}

// Saturating takes both a pair of weights whose sum is beyond 128, and a pair of codes whose sum is above 256.
OCTAVO_INLINE bool has_large_weights(I32 weights) {
  UnsignedShorts sums[kParts];
  OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
    sums[p] = UnsignedShorts(multiply_bytes(kOneBytes, weights.part[p])) + 128;
  }
  return any_above_256(sums);
}
OCTAVO_INLINE bool has_large_codes(I32 codes) {
  UnsignedShorts sums[kParts];
  OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) { sums[p] = UnsignedShorts(multiply_bytes(codes.part[p], kOneBytes)); }
  return any_above_256(sums);
}

// Sixteen codes times four quads of weights within 15 of zero. Eight such products fit in 16 bits.
OCTAVO_INLINE I32 dot_nibbles(I32 sums, const uint8_t* codes, const I32* weights, int stride) {
  UnsignedShorts pairs[kParts] = {};
  OCTAVO_UNROLL for (int i = 0; i < 4; ++i, codes += 4, weights += stride) {
    const I32 quad = splat_int(read<int32_t>(codes));
    OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
      pairs[p] += UnsignedShorts(multiply_bytes(quad.part[p], weights->part[p]));
    }
  }
  OCTAVO_EACH_PART(I32, add_pairs(sums.part[p], IntRegister(pairs[p]), kOnePairs));
}

}  // namespace
}  // namespace octavo
