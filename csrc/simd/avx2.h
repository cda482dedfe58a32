// The vector layer on AVX2 with FMA, and with AVX-VNNI where the unit is compiled for it. A vector is two registers.
// portable.h says what each function means.
#pragma once

#include <immintrin.h>

// Floats are loaded under a mask, but not stored under one, which is slow on AMD.
#define OCTAVO_MASKS_LOADS

#define OCTAVO_REGISTER_BYTES 32
#include "simd/unmasked.h"

namespace octavo {
namespace {

// 12 registers of sums, 2 of weights and a broadcast leave 1 of the 16.
constexpr int kTileSums = 6;
constexpr int kTileWidth = 1;

OCTAVO_INLINE __m256i native(I32 v, int p) { return __m256i(v.part[p]); }

OCTAVO_INLINE F32 fma(F32 a, F32 b, F32 c) { OCTAVO_EACH_PART(F32, _mm256_fmadd_ps(a.part[p], b.part[p], c.part[p])); }
OCTAVO_INLINE F32 min(F32 a, F32 b) { OCTAVO_EACH_PART(F32, _mm256_min_ps(a.part[p], b.part[p])); }
OCTAVO_INLINE F32 max(F32 a, F32 b) { OCTAVO_EACH_PART(F32, _mm256_max_ps(a.part[p], b.part[p])); }
OCTAVO_INLINE I32 round_to_int(F32 v) { OCTAVO_EACH_PART(I32, IntRegister(_mm256_cvtps_epi32(v.part[p]))); }
OCTAVO_INLINE I32 round_for_narrowing(F32 v) { return round_to_int(v); }

OCTAVO_INLINE F32 load(const float* from, int count) {
  if (__builtin_expect(count >= kLanes, 1)) return load(from);
  OCTAVO_EACH_PART(F32, _mm256_maskload_ps(from + p * kRegisterLanes, native(first_lanes(count), p)));
}

OCTAVO_INLINE I32 load_codes(const uint8_t* from) {
  OCTAVO_EACH_PART(I32, IntRegister(_mm256_cvtepu8_epi32(_mm_loadu_si64(from + 8 * p))));
}

OCTAVO_INLINE IntRegister narrow(I32 a, I32 b, int zero) {
  const __m256i offset = _mm256_set1_epi16(static_cast<int16_t>(zero));
  const __m256i low = _mm256_add_epi16(_mm256_packs_epi32(native(a, 0), native(a, 1)), offset);
  const __m256i high = _mm256_add_epi16(_mm256_packs_epi32(native(b, 0), native(b, 1)), offset);
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  return IntRegister(_mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), order));
}
OCTAVO_INLINE I32 narrow(I32 a, I32 b, I32 c, I32 d, int zero) { return {narrow(a, b, zero), narrow(c, d, zero)}; }

OCTAVO_INLINE I32 max_bytes(I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, IntRegister(_mm256_max_epu8(native(a, p), native(b, p))));
}

// The entries from `First` on that the codes' bits up to `Bit` choose among, and the same 128 further on.
// A shuffle takes the low four bits, and gives 0 where the top bit is set. Each of the other three bits drives a blend.
template <int First, int Bit>
OCTAVO_INLINE I32 look_up_part(const uint8_t* table, I32 codes) {
  if constexpr (Bit == 3) {
    const __m256i low = _mm256_broadcastsi128_si256(read<__m128i>(table + First));
    const __m256i high = _mm256_broadcastsi128_si256(read<__m128i>(table + First + 128));
    const I32 flipped = codes ^ splat_int(static_cast<int32_t>(0x80808080));
    OCTAVO_EACH_PART(
        I32, IntRegister(_mm256_shuffle_epi8(low, native(codes, p)) | _mm256_shuffle_epi8(high, native(flipped, p))));
  } else {
    const I32 clear = look_up_part<First, Bit - 1>(table, codes),
              set = look_up_part<First + (1 << Bit), Bit - 1>(table, codes);
    OCTAVO_EACH_PART(I32,
                     IntRegister(_mm256_blendv_epi8(native(clear, p), native(set, p), native(codes << (7 - Bit), p))));
  }
}
OCTAVO_INLINE I32 look_up(const uint8_t* table, I32 codes) { return look_up_part<0, 6>(table, codes); }

OCTAVO_INLINE void interleave(const I32 (&rows)[4], I32 (&quads)[4]) {
  // Unpacking stays within 128 bits, so each word first moves to where it will be needed.
  const __m256i order = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
  OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
    __m256i x[4];
    OCTAVO_UNROLL for (int r = 0; r < 4; ++r) { x[r] = _mm256_permutevar8x32_epi32(native(rows[r], p), order); }
    const __m256i low01 = _mm256_unpacklo_epi8(x[0], x[1]), high01 = _mm256_unpackhi_epi8(x[0], x[1]);
    const __m256i low23 = _mm256_unpacklo_epi8(x[2], x[3]), high23 = _mm256_unpackhi_epi8(x[2], x[3]);
    quads[2 * p] = {IntRegister(_mm256_unpacklo_epi16(low01, low23)), IntRegister(_mm256_unpackhi_epi16(low01, low23))};
    quads[2 * p + 1] = {IntRegister(_mm256_unpacklo_epi16(high01, high23)),
                        IntRegister(_mm256_unpackhi_epi16(high01, high23))};
  }
}

#define OCTAVO_MULTIPLIES_PAIRS
constexpr int kPairTileRows = 6;
OCTAVO_INLINE Shorts load_shorts(const uint8_t* codes) { return Shorts(_mm256_cvtepu8_epi16(read<__m128i>(codes))); }

#ifdef __AVXVNNI__

#define OCTAVO_VNNI_ENCODING "%{vex%} "

#else

// A full tile leaves no register for a constant.
#define OCTAVO_SPARE_OPERAND "m"
OCTAVO_INLINE unsigned nonzero_lanes(IntRegister v) { return _mm256_movemask_ps(__m256(v == 0)) ^ 0xFFU; }
OCTAVO_INLINE IntRegister multiply_bytes(IntRegister unsigned_bytes, IntRegister signed_bytes) {
  return IntRegister(_mm256_maddubs_epi16(__m256i(unsigned_bytes), __m256i(signed_bytes)));
}

// Sixteen pairs of 16 bits. AVX2 zips within each half of a register, which leaves the lanes in a zipped order: 0 to 3,
// 8 to 11, 4 to 7 and 12 to 15. Packing undoes that for free.
#define OCTAVO_ZIPS_SHORTS
OCTAVO_INLINE I32 zip_shorts(Shorts a, Shorts b) {
  return {IntRegister(_mm256_unpacklo_epi16(__m256i(a), __m256i(b))),
          IntRegister(_mm256_unpackhi_epi16(__m256i(a), __m256i(b)))};
}
OCTAVO_INLINE I32 to_zipped_order(I32 v) {
  return {IntRegister(_mm256_permute2x128_si256(native(v, 0), native(v, 1), 0x20)),
          IntRegister(_mm256_permute2x128_si256(native(v, 0), native(v, 1), 0x31))};
}
OCTAVO_INLINE I32 multiply_zipped(I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, IntRegister(_mm256_madd_epi16(native(a, p), native(b, p))));
}
// Like `narrow` for one vector. The codes are then raised to `low`, which is in each byte.
OCTAVO_INLINE void store_zipped_codes(uint8_t* to, I32 v, int zero, int32_t low) {
  const __m256i shorts =
      _mm256_add_epi16(_mm256_packs_epi32(native(v, 0), native(v, 1)), _mm256_set1_epi16(static_cast<int16_t>(zero)));
  write(to, _mm_max_epu8(_mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1)),
                         _mm_set1_epi32(low)));
}

OCTAVO_INLINE I32 load_quads(const uint8_t* from, int quads) {
  const auto* words = reinterpret_cast<const int*>(from);
  OCTAVO_EACH_PART(I32, IntRegister(_mm256_maskload_epi32(words + p * kRegisterLanes, native(first_lanes(quads), p))));
}

#endif

}  // namespace
}  // namespace octavo

#ifdef __AVXVNNI__
#include "simd/with_vnni.h"
#else
#include "simd/without_vnni.h"
#endif
