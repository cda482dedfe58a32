// Exact products of bytes on x86 without VNNI, for registers of either width.
//
// The including header defines `multiply_bytes`, which is vpmaddubsw, `nonzero_lanes`, which gives a bit for each lane,
// and `load_quads`, which reads the first few lanes and gives zeros for the rest.
#pragma once

#include "simd/vector.h"

namespace octavo {
namespace {

using Bytes = uint8_t __attribute__((vector_size(OCTAVO_REGISTER_BYTES)));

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
#define OCTAVO_ADDS_PAIRS_TWICE
// For two sums that share `a`. On Zen, this order spreads over the vector units a little better than two of the above.
OCTAVO_INLINE void add_pairs(IntRegister (&sums)[2], IntRegister a, const IntRegister (&b)[2]) {
  IntRegister products;
  asm("vpmaddwd %4, %2, %3\n\tvpmaddwd %5, %2, %2\n\tvpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
      : "+v"(sums[0]), "+v"(sums[1]), "+&v"(a), "=&v"(products)
      : "v"(b[0]), "v"(b[1]));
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

// Like `dot`, but the sum of each pair of products saturates at 16 bits, and counts `Times` times.
// If the tile leaves a register free (`HasSpare`), the constant is kept there and not in memory.
template <int Times, bool HasSpare>
OCTAVO_INLINE IntRegister dot_saturating(IntRegister sums, IntRegister unsigned_bytes, IntRegister signed_bytes) {
  static constexpr IntRegister kFactors = kOnePairs * Times;
  IntRegister products;
#define OCTAVO_DOT(constraint)                                            \
  asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0" \
      : "+v"(sums), "=&v"(products)                                       \
      : "v"(unsigned_bytes), "v"(signed_bytes), constraint(kFactors))
  if constexpr (HasSpare) {
    OCTAVO_DOT("v");
  } else {
    OCTAVO_DOT(OCTAVO_SPARE_OPERAND);
  }
#undef OCTAVO_DOT
  return sums;
}
template <int Times = 1, bool HasSpare = false>
OCTAVO_INLINE I32 dot_saturating(I32 sums, I32 unsigned_bytes, I32 signed_bytes) {
  OCTAVO_EACH_PART(I32, (dot_saturating<Times, HasSpare>(sums.part[p], unsigned_bytes.part[p], signed_bytes.part[p])));
}

// Signed bytes plus 128, as unsigned ones.
OCTAVO_INLINE IntRegister raised(IntRegister bytes) {
  static constexpr IntRegister kTopBits = IntRegister{} + static_cast<int32_t>(0x80808080);
  IntRegister result;
  asm("vxorps %2, %1, %0" : "=v"(result) : "v"(bytes), OCTAVO_SPARE_OPERAND(kTopBits));
  return result;
}
OCTAVO_INLINE I32 raised(I32 bytes) { OCTAVO_EACH_PART(I32, raised(bytes.part[p])); }

// Adds what `dot_saturating` lost. One product always fits in 16 bits, and so does the loss.
OCTAVO_INLINE IntRegister add_saturated(IntRegister sums, IntRegister codes, IntRegister weights) {
  const auto times = [&](IntRegister w) OCTAVO_ALWAYS { return UnsignedShorts(multiply_bytes(codes, w)); };
  const UnsignedShorts lost = times(weights & 0x00FF00FF) + times(weights & ~0x00FF00FF) - times(weights);
  return add_pairs(sums, IntRegister(lost), kOnePairs);
}
OCTAVO_INLINE I32 add_saturated(I32 sums, I32 codes, I32 weights) {
  OCTAVO_EACH_PART(I32, add_saturated(sums.part[p], codes.part[p], weights.part[p]));
}

OCTAVO_INLINE unsigned nonzero_lanes(I32 v) {
  unsigned lanes = 0;
  OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) { lanes |= nonzero_lanes(v.part[p]) << (p * kRegisterLanes); }
  return lanes;
}

// Not 0 where a 16-bit sum lies outside [least, least + 256].
OCTAVO_INLINE IntRegister excess(IntRegister sums, int least) {
  const UnsignedShorts above = UnsignedShorts(sums) - static_cast<uint16_t>(least), most = UnsignedShorts{} + 256;
  return IntRegister((above > most ? above : most) ^ most);
}

// vpmaddubsw can saturate only if its two signed bytes sum to more than 128 either way, and its two unsigned ones to
// more than 256.
OCTAVO_INLINE bool has_large_weights(I32 weights) {
  IntRegister any{};
  OCTAVO_UNROLL for (const IntRegister part : weights.part) any |= excess(multiply_bytes(kOneBytes, part), -128);
  return nonzero_lanes(any) != 0;
}
OCTAVO_INLINE I32 excess_of_codes(I32 codes, int least) {
  OCTAVO_EACH_PART(I32, excess(multiply_bytes(codes.part[p], kOneBytes), least));
}

// Not 0 where code - zero does not fit a signed byte.
OCTAVO_INLINE IntRegister beyond_signed(Bytes codes, int zero) {
  const Bytes low = Bytes{} + static_cast<uint8_t>(greater(0, zero - 128));
  const Bytes high = Bytes{} + static_cast<uint8_t>(lesser(255, zero + 127)), at_least = codes > low ? codes : low;
  return IntRegister((at_least < high ? at_least : high) ^ codes);
}
OCTAVO_INLINE I32 beyond_signed(I32 codes, int zero) {
  OCTAVO_EACH_PART(I32, beyond_signed(Bytes(codes.part[p]), zero));
}
OCTAVO_INLINE I32 subtract_bytes(I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, IntRegister(Bytes(a.part[p]) - Bytes(b.part[p])));
}

// Adds the four codes of each lane, less their zero point.
OCTAVO_INLINE I32 add_centered(I32 sums, I32 codes, int zero) {
  const auto pairs = [&](int p) OCTAVO_ALWAYS {
    return UnsignedShorts(multiply_bytes(codes.part[p], kOneBytes)) - static_cast<uint16_t>(2 * zero);
  };
  OCTAVO_EACH_PART(I32, add_pairs(sums.part[p], IntRegister(pairs(p)), kOnePairs));
}

// All ones in the first `count` bytes.
OCTAVO_INLINE I32 first_bytes(int count) {
  const auto part_of_a_lane = static_cast<int32_t>((1U << (8 * (count % 4))) - 1);
  return first_lanes(count / 4) | (first_lanes(count / 4 + 1) & splat_int(part_of_a_lane));
}

// `multiply_bytes` gives each lane a pair of 16-bit sums. These add further products to the pair, and join it.
OCTAVO_INLINE I32 multiply_bytes(I32 codes, I32 weights) {
  OCTAVO_EACH_PART(I32, multiply_bytes(codes.part[p], weights.part[p]));
}
OCTAVO_INLINE IntRegister add_byte_products(IntRegister pairs, IntRegister codes, IntRegister weights) {
  IntRegister products;
  asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(pairs), "=&v"(products) : "v"(codes), "v"(weights));
  return pairs;
}
OCTAVO_INLINE I32 add_byte_products(I32 pairs, I32 codes, I32 weights) {
  OCTAVO_EACH_PART(I32, add_byte_products(pairs.part[p], codes.part[p], weights.part[p]));
}
OCTAVO_INLINE IntRegister join_pairs(IntRegister pairs) {
  asm("vpmaddwd %1, %0, %0" : "+v"(pairs) : "vm"(kOnePairs));
  return pairs;
}
OCTAVO_INLINE I32 join_pairs(I32 pairs) { OCTAVO_EACH_PART(I32, join_pairs(pairs.part[p])); }

// Sixteen codes times four quads of weights within 15 of zero. Eight such products fit in 16 bits.
OCTAVO_INLINE I32 dot_nibbles(I32 sums, const uint8_t* codes, const I32* weights) {
  UnsignedShorts pairs[kParts] = {};
  OCTAVO_UNROLL for (int i = 0; i < 4; ++i, codes += 4, ++weights) {
    const I32 quad = splat_int(read<int32_t>(codes));
    OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
      pairs[p] += UnsignedShorts(multiply_bytes(quad.part[p], weights->part[p]));
    }
  }
  OCTAVO_EACH_PART(I32, add_pairs(sums.part[p], IntRegister(pairs[p]), kOnePairs));
}

}  // namespace
}  // namespace octavo
