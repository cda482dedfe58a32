// The vector layer on WebAssembly's SIMD128, and on relaxed SIMD where the unit is compiled for it. A vector is four
// registers. portable.h says what each function means.
//
// Each operation is one that engines turn into a single x86 instruction. f32x4.min, f32x4.nearest and the saturating
// conversions take up to eight.
#pragma once

#include <wasm_simd128.h>

#define OCTAVO_REGISTER_BYTES 16
#include "simd/unmasked.h"
#ifdef __wasm_relaxed_simd__
#include "simd/plain_quads.h"
#endif

namespace octavo {
namespace {

// V8 has 15 registers to give on x86: 8 of sums, 4 of weights, a broadcast and a product. A third row would spill.
constexpr int kTileSums = 2;
constexpr int kTileWidth = 1;

OCTAVO_INLINE v128_t native(F32 v, int p) { return v128_t(v.part[p]); }
OCTAVO_INLINE v128_t native(I32 v, int p) { return v.part[p]; }

OCTAVO_INLINE IntRegister add_pairs(IntRegister sums, IntRegister a, IntRegister b) {
  return wasm_i32x4_add(sums, wasm_i32x4_dot_i16x8(a, b));
}

#ifdef __wasm_relaxed_simd__
OCTAVO_INLINE F32 fma(F32 a, F32 b, F32 c) {
  OCTAVO_EACH_PART(F32, __builtin_wasm_relaxed_madd_f32x4(a.part[p], b.part[p], c.part[p]));
}
#else
// Rounds twice, since SIMD128 has no fused multiply-add.
OCTAVO_INLINE F32 fma(F32 a, F32 b, F32 c) { return a * b + c; }
#endif

// pmin and pmax give their first operand when either is NaN.
OCTAVO_INLINE F32 min(F32 a, F32 b) {
  OCTAVO_EACH_PART(F32, FloatRegister(wasm_f32x4_pmin(native(b, p), native(a, p))));
}
OCTAVO_INLINE F32 max(F32 a, F32 b) {
  OCTAVO_EACH_PART(F32, FloatRegister(wasm_f32x4_pmax(native(b, p), native(a, p))));
}

OCTAVO_INLINE I32 round_to_int(F32 v) { return bits_of(v + splat(0x1.8p23F)) - bits_of(splat(0x1.8p23F)); }
OCTAVO_INLINE I32 round_for_narrowing(F32 v) { return round_to_int(max(v, splat(-32768))); }

OCTAVO_INLINE I32 load_codes(const uint8_t* from) {
  const v128_t low = wasm_u16x8_load8x8(from), high = wasm_u16x8_load8x8(from + 8);
  return {wasm_u32x4_extend_low_u16x8(low), wasm_u32x4_extend_high_u16x8(low), wasm_u32x4_extend_low_u16x8(high),
          wasm_u32x4_extend_high_u16x8(high)};
}

OCTAVO_INLINE IntRegister narrow(I32 v, int zero) {
  const v128_t offset = wasm_i16x8_splat(static_cast<int16_t>(zero));
  return wasm_u8x16_narrow_i16x8(wasm_i16x8_add_sat(wasm_i16x8_narrow_i32x4(native(v, 0), native(v, 1)), offset),
                                 wasm_i16x8_add_sat(wasm_i16x8_narrow_i32x4(native(v, 2), native(v, 3)), offset));
}
OCTAVO_INLINE I32 narrow(I32 a, I32 b, I32 c, I32 d, int zero) {
  return {narrow(a, zero), narrow(b, zero), narrow(c, zero), narrow(d, zero)};
}

OCTAVO_INLINE I32 max_bytes(I32 a, I32 b) { OCTAVO_EACH_PART(I32, wasm_u8x16_max(native(a, p), native(b, p))); }

// Byte by byte: with registers this narrow, sixteen swizzles take more instructions. `to` may be `from`.
#define OCTAVO_LOOKS_UP_IN_MEMORY
OCTAVO_INLINE void look_up_bytes(const uint8_t* table, const uint8_t* from, size_t count, uint8_t* to) {
  constexpr size_t kTogether = 16;
  for (; count >= kTogether; count -= kTogether, from += kTogether, to += kTogether) {
    asm("" : "+r"(from), "+r"(to));  // Hidden from loop strength reduction, so that the offsets fold into the loads.
    OCTAVO_UNROLL for (size_t i = 0; i < kTogether; ++i) { to[i] = table[from[i]]; }
  }
#pragma clang loop unroll(disable) vectorize(disable)
  for (size_t i = 0; i < count; ++i) to[i] = table[from[i]];
}
OCTAVO_INLINE I32 look_up(const uint8_t* table, I32 codes) {
  uint8_t bytes[64];
  store_words(bytes, codes);
  look_up_bytes(table, bytes, sizeof bytes, bytes);
  return load_words(bytes);
}

// A partial vector would go through the stack, and many runs are shorter than one.
#define OCTAVO_SUMS_BYTES
OCTAVO_INLINE int32_t sum_bytes(const uint8_t* run, ptrdiff_t count) {
  v128_t sums = wasm_i32x4_splat(0);
  for (; count >= OCTAVO_REGISTER_BYTES; count -= OCTAVO_REGISTER_BYTES, run += OCTAVO_REGISTER_BYTES) {
    const auto bytes = read<v128_t>(run);
    sums = add_pairs(sums, (bytes & 0x00FF00FF) + wasm_u16x8_shr(bytes, 8), wasm_i16x8_splat(1));
  }
  int32_t total = sums[0] + sums[1] + sums[2] + sums[3];
#pragma clang loop unroll(disable) vectorize(disable)
  for (; count > 0; --count) total += *run++;
  return total;
}

template <int At>
OCTAVO_INLINE v128_t zip_bytes(v128_t a, v128_t b) {
  return wasm_i8x16_shuffle(a, b, At, At + 16, At + 1, At + 17, At + 2, At + 18, At + 3, At + 19, At + 4, At + 20,
                            At + 5, At + 21, At + 6, At + 22, At + 7, At + 23);
}
template <int At>
OCTAVO_INLINE v128_t zip_pairs(v128_t a, v128_t b) {
  return wasm_i16x8_shuffle(a, b, At, At + 8, At + 1, At + 9, At + 2, At + 10, At + 3, At + 11);
}
OCTAVO_INLINE void interleave(const I32 (&rows)[4], I32 (&quads)[4]) {
  OCTAVO_UNROLL for (int v = 0; v < 4; ++v) {
    const v128_t a = native(rows[0], v), b = native(rows[1], v), c = native(rows[2], v), d = native(rows[3], v);
    const v128_t low01 = zip_bytes<0>(a, b), high01 = zip_bytes<8>(a, b);
    const v128_t low23 = zip_bytes<0>(c, d), high23 = zip_bytes<8>(c, d);
    quads[v] = {zip_pairs<0>(low01, low23), zip_pairs<4>(low01, low23), zip_pairs<0>(high01, high23),
                zip_pairs<4>(high01, high23)};
  }
}

#ifdef OCTAVO_SIGNED_DOT

// Engines on Arm take both sides of the relaxed product as signed. web/src/kernels.ts checks that before it takes this
// unit. With OCTAVO_MODELS_DOT the product is spelled out, so that any engine can test the unit.
OCTAVO_INLINE v128_t signed_dot(v128_t sums, v128_t a, v128_t b) {
#ifdef OCTAVO_MODELS_DOT
  const v128_t low = wasm_i32x4_extadd_pairwise_i16x8(wasm_i16x8_extmul_low_i8x16(a, b));
  const v128_t high = wasm_i32x4_extadd_pairwise_i16x8(wasm_i16x8_extmul_high_i8x16(a, b));
  return wasm_i32x4_add(
      sums, wasm_i32x4_add(wasm_i32x4_shuffle(low, high, 0, 2, 4, 6), wasm_i32x4_shuffle(low, high, 1, 3, 5, 7)));
#else
  return wasm_i32x4_relaxed_dot_i8x16_i7x16_add(a, b, sums);
#endif
}

// With its top bit flipped, a code is a signed byte that is 128 too small.
OCTAVO_INLINE v128_t lowered_codes(v128_t codes) { return codes ^ wasm_i8x16_splat(-128); }
// Adds the error that lowered codes make in a product with these weights, which is -128 times their sum.
OCTAVO_INLINE I32 add_lowering_error(I32 errors, I32 weights) {
  OCTAVO_EACH_PART(I32, signed_dot(native(errors, p), native(weights, p), wasm_i8x16_splat(-128)));
}

// Two products. kernels/wasm/rows.h needs only one, since its rows share the error.
OCTAVO_INLINE I32 dot(I32 sums, UnsignedQuads a, SignedQuads b) {
  sums = sums - add_lowering_error(splat_int(0), b.bytes);
  OCTAVO_EACH_PART(I32, signed_dot(native(sums, p), native(b.bytes, p), lowered_codes(native(a.bytes, p))));
}

#elif defined(__wasm_relaxed_simd__)

// The standard promises this product only for 7 bits of `a`. Engines on x86 take all 8, but saturate without VNNI.
// web/src/kernels.ts takes this unit only where it has seen exact sums for weights as large as the model's.
OCTAVO_INLINE I32 dot(I32 sums, UnsignedQuads a, SignedQuads b) {
  OCTAVO_EACH_PART(I32,
                   wasm_i32x4_relaxed_dot_i8x16_i7x16_add(native(b.bytes, p), native(a.bytes, p), native(sums, p)));
}

#else

// The even and the odd bytes are widened to 16 bits, whose dot product is exact.
#define OCTAVO_WIDENS_QUADS
struct UnsignedQuads {
  I32 even, odd;
};
struct SignedQuads {
  I32 even, odd;
};
OCTAVO_INLINE I32 raised_low_bytes(I32 v) { OCTAVO_EACH_PART(I32, wasm_i16x8_shl(native(v, p), 8)); }
OCTAVO_INLINE I32 unsigned_high_bytes(I32 v) { OCTAVO_EACH_PART(I32, wasm_u16x8_shr(native(v, p), 8)); }
OCTAVO_INLINE I32 signed_high_bytes(I32 v) { OCTAVO_EACH_PART(I32, wasm_i16x8_shr(native(v, p), 8)); }
OCTAVO_INLINE UnsignedQuads unsigned_quads(I32 bytes) {
  return {bytes & splat_int(0x00FF00FF), unsigned_high_bytes(bytes)};
}
OCTAVO_INLINE SignedQuads signed_quads(I32 bytes) {
  return {signed_high_bytes(raised_low_bytes(bytes)), signed_high_bytes(bytes)};
}

#define OCTAVO_MULTIPLIES_PAIRS
constexpr int kPairTileRows = 4;
OCTAVO_INLINE Shorts load_shorts(const uint8_t* codes) { return Shorts(wasm_u16x8_load8x8(codes)); }

OCTAVO_INLINE I32 dot_pairs(I32 sums, I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, add_pairs(sums.part[p], a.part[p], b.part[p]));
}
OCTAVO_INLINE I32 dot(I32 sums, UnsignedQuads a, SignedQuads b) {
  return dot_pairs(dot_pairs(sums, a.even, b.even), a.odd, b.odd);
}

#endif

}  // namespace
}  // namespace octavo
