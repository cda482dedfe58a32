// Products of bytes, and of pairs of 16 bits, on x86 with VNNI, for registers of either width.
#pragma once

#include "simd/plain_quads.h"

namespace octavo {
namespace {

#ifdef OCTAVO_EMULATE_VNNI
// Lets a CPU without the instruction test everything around it.
__attribute__((noinline)) IntRegister dot(IntRegister sums, IntRegister a, IntRegister b) {
  auto total = UintRegister(sums);
  OCTAVO_UNROLL for (int shift = 0; shift < 32; shift += 8) {
    total += UintRegister((a >> shift & 255) * (IntRegister(UintRegister(b) << (24 - shift)) >> 24));
  }
  return IntRegister(total);
}
__attribute__((noinline)) IntRegister add_pairs(IntRegister sums, IntRegister a, IntRegister b) {
  const auto low = [](IntRegister v) { return IntRegister(UintRegister(v) << 16) >> 16; };
  return IntRegister(UintRegister(sums) + UintRegister(low(a) * low(b)) + UintRegister((a >> 16) * (b >> 16)));
}
#else
// Around the intrinsic, GCC 12 copies every sum to another register and back, which halves the tile's speed.
OCTAVO_INLINE IntRegister dot(IntRegister sums, IntRegister a, IntRegister b) {
  asm(OCTAVO_VNNI_ENCODING "vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}
OCTAVO_INLINE IntRegister add_pairs(IntRegister sums, IntRegister a, IntRegister b) {
  asm(OCTAVO_VNNI_ENCODING "vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}
#endif

OCTAVO_INLINE I32 dot(I32 sums, UnsignedQuads a, SignedQuads b) {
  OCTAVO_EACH_PART(I32, dot(sums.part[p], a.bytes.part[p], b.bytes.part[p]));
}

}  // namespace
}  // namespace octavo
