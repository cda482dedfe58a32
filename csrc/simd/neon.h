// The vector layer on 64-bit Arm with the dot-product extension. A vector is four registers.
// portable.h says what each function means.
#pragma once

#include <arm_neon.h>

#define OCTAVO_REGISTER_BYTES 16
#include "simd/plain_quads.h"
#include "simd/unmasked.h"

namespace octavo {
namespace {

// 24 registers of sums, one of codes for each of the 6 rows, one of weights and a constant make 32.
constexpr int kTileSums = 6;
constexpr int kTileWidth = 1;

OCTAVO_INLINE float32x4_t native(F32 v, int p) { return float32x4_t(v.part[p]); }
OCTAVO_INLINE int32x4_t native(I32 v, int p) { return int32x4_t(v.part[p]); }
OCTAVO_INLINE uint8x16_t native_bytes(I32 v, int p) { return uint8x16_t(v.part[p]); }

OCTAVO_INLINE F32 fma(F32 a, F32 b, F32 c) {
  OCTAVO_EACH_PART(F32, FloatRegister(vfmaq_f32(native(c, p), native(a, p), native(b, p))));
}

// Neither fmin nor fminnm treats NaN and signed zeros as portable.h does.
OCTAVO_INLINE F32 min(F32 a, F32 b) { OCTAVO_EACH_PART(F32, a.part[p] < b.part[p] ? a.part[p] : b.part[p]); }
OCTAVO_INLINE F32 max(F32 a, F32 b) { OCTAVO_EACH_PART(F32, b.part[p] < a.part[p] ? a.part[p] : b.part[p]); }

OCTAVO_INLINE I32 round_to_int(F32 v) { OCTAVO_EACH_PART(I32, IntRegister(vcvtnq_s32_f32(native(v, p)))); }
// The conversion saturates by itself, but it would turn NaN into 0. fmaxnm drops the quiet NaNs that arithmetic gives.
OCTAVO_INLINE I32 round_for_narrowing(F32 v) {
  OCTAVO_EACH_PART(I32, IntRegister(vcvtnq_s32_f32(vmaxnmq_f32(native(v, p), vdupq_n_f32(-32768)))));
}

OCTAVO_INLINE I32 load_codes(const uint8_t* from) {
  const uint8x16_t bytes = vld1q_u8(from);
  const uint16x8_t low = vmovl_u8(vget_low_u8(bytes)), high = vmovl_high_u8(bytes);
  return {IntRegister(vmovl_u16(vget_low_u16(low))), IntRegister(vmovl_high_u16(low)),
          IntRegister(vmovl_u16(vget_low_u16(high))), IntRegister(vmovl_high_u16(high))};
}

OCTAVO_INLINE IntRegister narrow(I32 v, int zero) {
  const int16x8_t offset = vdupq_n_s16(static_cast<int16_t>(zero));
  const int16x8_t low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(native(v, 0)), native(v, 1)), offset);
  const int16x8_t high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(native(v, 2)), native(v, 3)), offset);
  return IntRegister(vqmovun_high_s16(vqmovun_s16(low), high));
}
OCTAVO_INLINE I32 narrow(I32 a, I32 b, I32 c, I32 d, int zero) {
  return {narrow(a, zero), narrow(b, zero), narrow(c, zero), narrow(d, zero)};
}

OCTAVO_INLINE I32 max_bytes(I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, IntRegister(vmaxq_u8(native_bytes(a, p), native_bytes(b, p))));
}

// Four look-ups of 64 entries. Each leaves alone the bytes whose codes lie outside it.
OCTAVO_INLINE I32 look_up(const uint8_t* table, I32 codes) {
  I32 result = splat_int(0);
  OCTAVO_UNROLL for (int first = 0; first < 256; first += 64) {
    const uint8x16x4_t entries = vld1q_u8_x4(table + first);
    OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
      const uint8x16_t index = vsubq_u8(native_bytes(codes, p), vdupq_n_u8(static_cast<uint8_t>(first)));
      result.part[p] = IntRegister(vqtbx4q_u8(native_bytes(result, p), entries, index));
    }
  }
  return result;
}

OCTAVO_INLINE void interleave(const I32 (&rows)[4], I32 (&quads)[4]) {
  OCTAVO_UNROLL for (int v = 0; v < 4; ++v) {
    const uint8x16x2_t pairs01 = vzipq_u8(native_bytes(rows[0], v), native_bytes(rows[1], v));
    const uint8x16x2_t pairs23 = vzipq_u8(native_bytes(rows[2], v), native_bytes(rows[3], v));
    const uint16x8x2_t low = vzipq_u16(uint16x8_t(pairs01.val[0]), uint16x8_t(pairs23.val[0]));
    const uint16x8x2_t high = vzipq_u16(uint16x8_t(pairs01.val[1]), uint16x8_t(pairs23.val[1]));
    quads[v] = {IntRegister(low.val[0]), IntRegister(low.val[1]), IntRegister(high.val[0]), IntRegister(high.val[1])};
  }
}

// The compiler splits each operand into its halves once for a whole tile, so each sum costs only the two multiply-adds.
OCTAVO_INLINE IntRegister add_pairs(IntRegister sums, IntRegister a, IntRegister b) {
  const int32x4_t lows = vmlal_s16(int32x4_t(sums), vmovn_s32(int32x4_t(a)), vmovn_s32(int32x4_t(b)));
  return IntRegister(vmlal_s16(lows, vshrn_n_s32(int32x4_t(a), 16), vshrn_n_s32(int32x4_t(b), 16)));
}

// A product can take its quad from any lane of a register, so codes need no broadcast. kernels/arm builds on that.
#define OCTAVO_MULTIPLIES_BY_LANE

// Around the intrinsics, GCC 12 copies sums from one register to another on every turn, and then spills some.
#define OCTAVO_ADD_PRODUCTS(mnemonic, sums, a, b, lane) \
  asm(mnemonic " %0.4s, %1.16b, %2." lane : "+w"(sums) : "w"(a), "w"(b))
// The lane is part of the instruction. Once the loops are unrolled, only one branch is left.
#define OCTAVO_ADD_BY_LANE(mnemonic, sums, a, b, lane)                 \
  if ((lane) == 0) OCTAVO_ADD_PRODUCTS(mnemonic, sums, a, b, "4b[0]"); \
  if ((lane) == 1) OCTAVO_ADD_PRODUCTS(mnemonic, sums, a, b, "4b[1]"); \
  if ((lane) == 2) OCTAVO_ADD_PRODUCTS(mnemonic, sums, a, b, "4b[2]"); \
  if ((lane) == 3) OCTAVO_ADD_PRODUCTS(mnemonic, sums, a, b, "4b[3]")

// Adds to each sum the product of its lane of `quads` and one lane of `shared`. All bytes are signed.
OCTAVO_INLINE IntRegister signed_dot_by_lane(IntRegister sums, IntRegister quads, IntRegister shared, int lane) {
  OCTAVO_ADD_BY_LANE("sdot", sums, quads, shared, lane);
  return sums;
}

#ifndef OCTAVO_MULTIPLIES_MATRICES

// The extension multiplies only bytes of like sign. So the products that matter take 128 off each code, by flipping its
// top bit, and their callers take as much off the zero point.
constexpr int kCodeOffset = 128;
OCTAVO_INLINE IntRegister offset_codes(IntRegister codes) { return IntRegister(uint8x16_t(codes) ^ vdupq_n_u8(0x80)); }
OCTAVO_INLINE IntRegister dot(IntRegister sums, IntRegister offset, IntRegister weights) {
  OCTAVO_ADD_PRODUCTS("sdot", sums, offset, weights, "16b");
  return sums;
}
OCTAVO_INLINE IntRegister dot_by_lane(IntRegister sums, IntRegister weights, IntRegister offset, int lane) {
  return signed_dot_by_lane(sums, weights, offset, lane);
}

#else

// i8mm multiplies unsigned bytes by signed ones.
constexpr int kCodeOffset = 0;
OCTAVO_INLINE IntRegister offset_codes(IntRegister codes) { return codes; }
OCTAVO_INLINE IntRegister dot(IntRegister sums, IntRegister codes, IntRegister weights) {
  OCTAVO_ADD_PRODUCTS("usdot", sums, codes, weights, "16b");
  return sums;
}
OCTAVO_INLINE IntRegister dot_by_lane(IntRegister sums, IntRegister weights, IntRegister codes, int lane) {
  OCTAVO_ADD_BY_LANE("sudot", sums, weights, codes, lane);
  return sums;
}

#endif

// Codes less kCodeOffset.
struct OffsetQuads {
  I32 bytes;
};
OCTAVO_INLINE OffsetQuads offset_quads(I32 codes) {
  return {{offset_codes(codes.part[0]), offset_codes(codes.part[1]), offset_codes(codes.part[2]),
           offset_codes(codes.part[3])}};
}
OCTAVO_INLINE I32 dot(I32 sums, OffsetQuads a, SignedQuads b) {
  OCTAVO_EACH_PART(I32, dot(sums.part[p], a.bytes.part[p], b.bytes.part[p]));
}

// For the true codes: a second product adds back kCodeOffset times the sum of the weights.
OCTAVO_INLINE I32 dot(I32 sums, UnsignedQuads a, SignedQuads b) {
  sums = dot(sums, offset_quads(a.bytes), b);
  return kCodeOffset == 0 ? sums : sums - dot(splat_int(0), offset_quads(splat_int(0)), b);
}

}  // namespace
}  // namespace octavo
