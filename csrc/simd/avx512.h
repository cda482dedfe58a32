// The vector layer on AVX-512 (F, BW, DQ and VL), with VNNI where the unit is compiled for it. portable.h says what
// each function means.
#pragma once

#include <immintrin.h>

#define OCTAVO_REGISTER_BYTES 64
#include "simd/vector.h"

namespace octavo {
namespace {

// 24 sums, 4 vectors of weights and a broadcast leave 3 of the 32 registers.
constexpr int kTileSums = 24;
constexpr int kTileWidth = 4;

OCTAVO_INLINE __m512i native(I32 v) { return __m512i(v.part[0]); }
OCTAVO_INLINE I32 wrap(__m512i v) { return {IntRegister(v)}; }
OCTAVO_INLINE __mmask16 lane_mask(int count) { return _bzhi_u32(~0U, lesser(count, kLanes)); }
OCTAVO_INLINE __mmask64 byte_mask(int count) { return _bzhi_u64(~0ULL, lesser(count, 64)); }

OCTAVO_INLINE F32 fma(F32 a, F32 b, F32 c) { return {_mm512_fmadd_ps(a.part[0], b.part[0], c.part[0])}; }
OCTAVO_INLINE F32 min(F32 a, F32 b) { return {_mm512_min_ps(a.part[0], b.part[0])}; }
OCTAVO_INLINE F32 max(F32 a, F32 b) { return {_mm512_max_ps(a.part[0], b.part[0])}; }
OCTAVO_INLINE I32 round_to_int(F32 v) { return wrap(_mm512_cvtps_epi32(v.part[0])); }
OCTAVO_INLINE I32 round_for_narrowing(F32 v) { return round_to_int(v); }

// A count that is known to be full compiles to the plain instruction.
OCTAVO_INLINE bool known_at_least(int count, int full) { return __builtin_constant_p(count) && count >= full; }

OCTAVO_INLINE F32 load(const float* from, int count) {
  return known_at_least(count, kLanes) ? load(from) : F32{_mm512_maskz_loadu_ps(lane_mask(count), from)};
}
OCTAVO_INLINE void store(float* to, F32 v, int count) {
  if (known_at_least(count, kLanes)) return store(to, v);
  _mm512_mask_storeu_ps(to, lane_mask(count), v.part[0]);
}
OCTAVO_INLINE I32 load_bytes(const void* from, int count) {
  return known_at_least(count, 64) ? load_words(from) : wrap(_mm512_maskz_loadu_epi8(byte_mask(count), from));
}
OCTAVO_INLINE void store_bytes(void* to, I32 v, int count) {
  if (known_at_least(count, 64)) return store_words(to, v);
  _mm512_mask_storeu_epi8(to, byte_mask(count), native(v));
}
OCTAVO_INLINE I32 load_codes(const uint8_t* from) { return wrap(_mm512_cvtepu8_epi32(read<__m128i>(from))); }
OCTAVO_INLINE I32 load_codes(const uint8_t* from, int count) {
  if (known_at_least(count, kLanes)) return load_codes(from);
  return wrap(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(lane_mask(count), from)));
}

OCTAVO_INLINE I32 narrow(I32 a, I32 b, I32 c, I32 d, int zero) {
  const __m512i offset = _mm512_set1_epi16(static_cast<int16_t>(zero));
  const __m512i low = _mm512_add_epi16(_mm512_packs_epi32(native(a), native(b)), offset);
  const __m512i high = _mm512_add_epi16(_mm512_packs_epi32(native(c), native(d)), offset);
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  return wrap(_mm512_permutexvar_epi32(order, _mm512_packus_epi16(low, high)));
}

OCTAVO_INLINE I32 max_bytes(I32 a, I32 b) { return wrap(_mm512_max_epu8(native(a), native(b))); }

// The table is read as 128 values of 16 bits, since Cascade Lake has VNNI but no byte permute. The low byte of each 16
// bits is replaced by its entry, and the high byte by rubbish.
OCTAVO_INLINE __m512i look_up_low_bytes(const uint8_t* table, __m512i words) {
  const __m512i index = _mm512_srli_epi16(words, 1);
  const __m512i low = _mm512_permutex2var_epi16(read<__m512i>(table), index, read<__m512i>(table + 64));
  const __m512i high = _mm512_permutex2var_epi16(read<__m512i>(table + 128), index, read<__m512i>(table + 192));
  const __m512i pair = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(words, _mm512_set1_epi16(128)), low, high);
  return _mm512_mask_srli_epi16(pair, _mm512_test_epi16_mask(words, _mm512_set1_epi16(1)), pair, 8);
}
OCTAVO_INLINE I32 look_up(const uint8_t* table, I32 codes) {
  const __m512i even = look_up_low_bytes(table, native(codes));
  const __m512i odd = look_up_low_bytes(table, _mm512_srli_epi16(native(codes), 8));
  return wrap(_mm512_mask_blend_epi8(0xAAAAAAAAAAAAAAAAULL, even, _mm512_slli_epi16(odd, 8)));
}

OCTAVO_INLINE void interleave(const I32 (&rows)[4], I32 (&quads)[4]) {
  // Unpacking stays within 128 bits, so each word first moves to where it will be needed.
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  __m512i x[4];
  OCTAVO_UNROLL for (int r = 0; r < 4; ++r) { x[r] = _mm512_permutexvar_epi32(order, native(rows[r])); }
  const __m512i low01 = _mm512_unpacklo_epi8(x[0], x[1]), high01 = _mm512_unpackhi_epi8(x[0], x[1]);
  const __m512i low23 = _mm512_unpacklo_epi8(x[2], x[3]), high23 = _mm512_unpackhi_epi8(x[2], x[3]);
  quads[0] = wrap(_mm512_unpacklo_epi16(low01, low23));
  quads[1] = wrap(_mm512_unpackhi_epi16(low01, low23));
  quads[2] = wrap(_mm512_unpacklo_epi16(high01, high23));
  quads[3] = wrap(_mm512_unpackhi_epi16(high01, high23));
}

#define OCTAVO_MULTIPLIES_PAIRS
constexpr int kPairTileRows = 8;
OCTAVO_INLINE Shorts load_shorts(const uint8_t* codes) { return Shorts(_mm512_cvtepu8_epi16(read<__m256i>(codes))); }

#ifdef __AVX512VNNI__

#define OCTAVO_VNNI_ENCODING ""

#else

#define OCTAVO_SPARE_OPERAND "v"
OCTAVO_INLINE unsigned nonzero_lanes(IntRegister v) { return _mm512_test_epi32_mask(__m512i(v), __m512i(v)); }
OCTAVO_INLINE IntRegister multiply_bytes(IntRegister unsigned_bytes, IntRegister signed_bytes) {
  return IntRegister(_mm512_maddubs_epi16(__m512i(unsigned_bytes), __m512i(signed_bytes)));
}
OCTAVO_INLINE I32 load_quads(const uint8_t* from, int quads) {
  return wrap(_mm512_maskz_loadu_epi32(lane_mask(quads), from));
}

#endif

}  // namespace
}  // namespace octavo

#ifdef __AVX512VNNI__
#include "simd/with_vnni.h"
#else
#include "simd/without_vnni.h"
#endif
