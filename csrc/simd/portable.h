// The vector layer with no intrinsics. It is also the specification of what every other ISA's header provides.
#pragma once

// Vectors do not fit in registers here, so forcing kernels inline and unrolled only makes them slower to build and run.
#define OCTAVO_COMPACT_CODE
#define OCTAVO_REGISTER_BYTES 16
#include "simd/plain_quads.h"
#include "simd/unmasked.h"

// Builds a vector from an expression that gives lane `i` of register `p`.
#define OCTAVO_EACH_LANE(Type, expression)                                     \
  Type result;                                                                 \
  for (int p = 0; p < kParts; ++p) {                                           \
    for (int i = 0; i < kRegisterLanes; ++i) result.part[p][i] = (expression); \
  }                                                                            \
  return result

namespace octavo {
namespace {

// How many vectors of sums a tile may keep in registers, and how many of them lie side by side.
constexpr int kTileSums = 2;
constexpr int kTileWidth = 1;

// a * b + c, rounded once.
inline F32 fma(F32 a, F32 b, F32 c) { OCTAVO_EACH_LANE(F32, __builtin_fmaf(a.part[p][i], b.part[p][i], c.part[p][i])); }

// Both give `b` when either is NaN, so the order of the arguments decides whether a NaN survives.
OCTAVO_INLINE F32 min(F32 a, F32 b) { return select(a < b, a, b); }
OCTAVO_INLINE F32 max(F32 a, F32 b) { return select(b < a, a, b); }

// Ties to even. Valid below 2^22 in magnitude: clamp first.
OCTAVO_INLINE I32 round_to_int(F32 v) { return bits_of(v + splat(0x1.8p23F)) - bits_of(splat(0x1.8p23F)); }

// The same, with no need to clamp from below: very low values and NaN give something that `narrow` saturates.
OCTAVO_INLINE I32 round_for_narrowing(F32 v) { return round_to_int(max(v, splat(-32768))); }

// 16 unsigned bytes, one to a lane.
OCTAVO_INLINE I32 load_codes(const uint8_t* from) { OCTAVO_EACH_LANE(I32, from[p * kRegisterLanes + i]); }

// 64 bytes: each lane of the four vectors in turn, plus `zero`. The lanes must be below 2^14. The sums saturate.
inline I32 narrow(I32 a, I32 b, I32 c, I32 d, int zero) {
  const I32 vectors[4] = {a, b, c, d};
  uint8_t bytes[64];
  for (int i = 0; i < 64; ++i) {
    const int code = vectors[i / kLanes].part[i % kLanes / kRegisterLanes][i % kRegisterLanes] + zero;
    bytes[i] = static_cast<uint8_t>(lesser(greater(code, 0), 255));
  }
  return load_words(bytes);
}

// Bytewise operations on 64 bytes.
using ByteRegister = uint8_t __attribute__((vector_size(OCTAVO_REGISTER_BYTES)));
OCTAVO_INLINE ByteRegister larger(ByteRegister a, ByteRegister b) { return a > b ? a : b; }
OCTAVO_INLINE I32 max_bytes(I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, IntRegister(larger(ByteRegister(a.part[p]), ByteRegister(b.part[p]))));
}
inline I32 look_up(const uint8_t* table, I32 codes) {
  uint8_t bytes[64];
  store_words(bytes, codes);
  for (uint8_t& byte : bytes) byte = table[byte];
  return load_words(bytes);
}

// Lane i of quads[v] gets byte 16 v + i of each of the four rows.
inline void interleave(const I32 (&rows)[4], I32 (&quads)[4]) {
  uint8_t bytes[4][64];
  for (int r = 0; r < 4; ++r) store_words(bytes[r], rows[r]);
  for (int v = 0; v < 4; ++v) {
    quads[v] = splat_int(0);
    for (int r = 0; r < 4; ++r) quads[v] = quads[v] | (load_codes(bytes[r] + v * kLanes) << (8 * r));
  }
}

// Adds the four products of each lane to its sum, exactly.
inline I32 dot(I32 sums, UnsignedQuads a, SignedQuads b) {
  for (int shift = 0; shift < 32; shift += 8) {
    sums = sums + ((a.bytes >> shift) & splat_int(255)) * ((b.bytes << (24 - shift)) >> 24);
  }
  return sums;
}

// Adds the two signed 16-bit products of each lane to its sum, which wraps.
OCTAVO_INLINE IntRegister add_pairs(IntRegister sums, IntRegister a, IntRegister b) {
  const auto low = [](IntRegister v) { return IntRegister(UintRegister(v) << 16) >> 16; };
  return IntRegister(UintRegister(sums) + UintRegister(low(a) * low(b)) + UintRegister((a >> 16) * (b >> 16)));
}

// An ISA on which Winograd's algorithm gains also defines OCTAVO_MULTIPLIES_PAIRS, and these:
//   kPairTileRows           the height of a tile that is two registers wide
//   load_shorts(codes)      a register of unsigned bytes, each widened to 16 bits

}  // namespace
}  // namespace octavo
