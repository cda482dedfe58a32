// The vector layer on 64-bit Arm with the dot-product extension. A vector is four registers.
// portable.h says what each function means.
#pragma once

#include <arm_neon.h>

#define OCTAVO_REGISTER_BYTES 16
#include "simd/unmasked.h"

namespace octavo {
namespace {

// 24 registers of sums, 4 of weights, a broadcast, its excess (see `dot`) and a constant leave 1 of the 32.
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
// The conversion saturates by itself, but it would turn NaN into 0.
OCTAVO_INLINE I32 round_for_narrowing(F32 v) { return round_to_int(max(v, splat(-32768))); }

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

// Each side is taken apart once for a whole tile, so a sum costs two instructions.
OCTAVO_INLINE IntRegister add_pairs(IntRegister sums, IntRegister a, IntRegister b) {
  const int32x4_t lows = vmlal_s16(int32x4_t(sums), vmovn_s32(int32x4_t(a)), vmovn_s32(int32x4_t(b)));
  return IntRegister(vmlal_s16(lows, vshrn_n_s32(int32x4_t(a), 16), vshrn_n_s32(int32x4_t(b), 16)));
}

// The extension multiplies only bytes of like sign, so the signed side is raised by 128:
//   sum(a b) = sum(a (b + 128)) - 128 sum(a)
// Kernels broadcast `a`, so this excess takes one register. Lowering `a` would leave one for each register of `b`.
struct UnsignedQuads {
  I32 bytes, excess;
};
struct SignedQuads {
  I32 raised;
};
OCTAVO_INLINE I32 unsigned_dot(I32 sums, I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, IntRegister(vdotq_u32(uint32x4_t(sums.part[p]), native_bytes(a, p), native_bytes(b, p))));
}
OCTAVO_INLINE I32 top_bits() { OCTAVO_EACH_PART(I32, IntRegister(vdupq_n_u8(0x80))); }
OCTAVO_INLINE UnsignedQuads unsigned_quads(I32 bytes) { return {bytes, unsigned_dot(splat_int(0), bytes, top_bits())}; }
OCTAVO_INLINE SignedQuads signed_quads(I32 bytes) { return {bytes ^ top_bits()}; }
OCTAVO_INLINE I32 dot(I32 sums, UnsignedQuads a, SignedQuads b) {
  return unsigned_dot(sums, a.bytes, b.raised) - a.excess;
}

}  // namespace
}  // namespace octavo
