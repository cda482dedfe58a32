// Loads and stores of float16, as a cache of keys and values holds it. A unit includes its vector layer first.
#pragma once

#include "simd/vector.h"

namespace octavo {
namespace {

using Half = uint16_t;
using HalfRegister = Half __attribute__((vector_size(OCTAVO_REGISTER_BYTES / 2)));

// Exact.
OCTAVO_INLINE FloatRegister widen(const Half* from) {
#if OCTAVO_REGISTER_BYTES > 16
  // Every CPU with AVX2 that we accept has F16C. The intrinsic would need one more flag on each unit.
  FloatRegister wide;
  asm("vcvtph2ps %1, %0" : "=v"(wide) : "m"(*reinterpret_cast<const Half(*)[kRegisterLanes]>(from)));
  return wide;
#elif defined(__aarch64__)
  using Float16Register = __fp16 __attribute__((vector_size(8)));
  FloatRegister wide;
  asm("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(read<Float16Register>(from)));
  return wide;
#else
  const UintRegister half = __builtin_convertvector(read<HalfRegister>(from), UintRegister);
  const UintRegister moved = (half & 0x7FFF) << 13, rebiased = moved + (112 << 23);
  const auto subnormal = UintRegister(FloatRegister(rebiased + (1 << 23)) - 0x1p-14F);
  const UintRegister finite = moved < (1 << 23) ? subnormal : rebiased;
  return FloatRegister((moved >= (31 << 23) ? moved | (255 << 23) : finite) | (half & 0x8000) << 16);
#endif
}

// To the nearest, ties to even. What is too large becomes the largest finite value, and NaN stays NaN.
OCTAVO_INLINE HalfRegister to_halves(FloatRegister x) {
  constexpr uint32_t kLargest = 0x477FE000, kLeastNormal = 113 << 23, kInfinite = 255U << 23;
  const UintRegister size = UintRegister(x) & INT32_MAX, held = size < kLargest ? size : kLargest + UintRegister{};
  const UintRegister normal = (held - (112 << 23) + 0xFFF + (held >> 13 & 1)) >> 13;
  // Adding 0.5 rounds to a multiple of 2^-24, which is the spacing of subnormal float16s.
  const auto subnormal = UintRegister(FloatRegister(held) + 0.5F) - (126 << 23);
  const UintRegister finite = held < kLeastNormal ? subnormal : normal;
  return __builtin_convertvector(
      (size > kInfinite ? 0x7E00 + UintRegister{} : finite) | (UintRegister(x) >> 16 & 0x8000), HalfRegister);
}

OCTAVO_INLINE F32 load(const Half* from) { OCTAVO_EACH_PART(F32, widen(from + p * kRegisterLanes)); }
OCTAVO_INLINE F32 load(const Half* from, int count) {
  if (__builtin_expect(count >= kLanes, 1)) return load(from);
  Half staged[2 * kLanes] = {};
  copy_few(staged, from, 2 * count);
  return load(staged);
}
OCTAVO_INLINE void store(Half* to, F32 v, int count) {
  Half staged[2 * kLanes];  // As large as the largest piece of `copy_few`.
  OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) { write(staged + p * kRegisterLanes, to_halves(v.part[p])); }
  copy_few(to, staged, 2 * lesser(count, kLanes));
}

}  // namespace
}  // namespace octavo
