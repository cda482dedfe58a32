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

// Sixteen codes times four quads of weights within 15 of zero. Eight such products fit in 16 bits.
#define OCTAVO_DOTS_NIBBLES
OCTAVO_INLINE I32 dot_nibbles(I32 sums, const uint8_t* codes, const I32* weights, int stride) {
  UnsignedShorts pairs[kParts] = {};
  OCTAVO_UNROLL for (int i = 0; i < 4; ++i, codes += 4, weights += stride) {
    const I32 quad = splat_int(read<int32_t>(codes));
    OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
      pairs[p] += UnsignedShorts(multiply_bytes(quad.part[p], weights->part[p]));
    }
  }
  OCTAVO_EACH_PART(I32, add_pairs(sums.part[p], IntRegister(pairs[p]), splat_int(0x00010001).part[p]));
}

}  // namespace
}  // namespace octavo
