// Small operations of attention in integers, for which Arm has shorter forms than the general ones.
#pragma once

#include "kernels/epilogue/math.h"

namespace octavo {
namespace {

#ifndef OCTAVO_MULTIPLIES_BY_LANE

// A constant for the third argument of `fma` on a bunch.
OCTAVO_INLINE float addend(const FloatRegister& constant) { return constant[0]; }
// A NaN in `x` is dropped by the first, and kept by the second. Either may give a zero of the other sign.
OCTAVO_INLINE F32 raised_to(F32 greatest, F32 x) { return max(x, greatest); }
OCTAVO_INLINE F32 no_less_than(float least, F32 x) { return max(splat(least), x); }
// The low 16 bits of each.
OCTAVO_INLINE I32 words_of(I32 low, I32 high) { return (low & splat_int(0xFFFF)) | (high << 16); }

#else

// A multiply-add overwrites its addend. Loading the constant each time spares the vector units a copy.
struct LoadedAddend {
  const volatile FloatRegister* constant;
};
OCTAVO_INLINE LoadedAddend addend(const FloatRegister& constant) { return {&constant}; }
OCTAVO_INLINE F32 nth(LoadedAddend from, int /*i*/) { OCTAVO_EACH_PART(F32, *from.constant); }

OCTAVO_INLINE F32 raised_to(F32 greatest, F32 x) {
  OCTAVO_EACH_PART(F32, FloatRegister(vmaxnmq_f32(native(greatest, p), native(x, p))));
}
OCTAVO_INLINE F32 no_less_than(float least, F32 x) {
  OCTAVO_EACH_PART(F32, FloatRegister(vmaxq_f32(vdupq_n_f32(least), native(x, p))));
}
OCTAVO_INLINE I32 words_of(I32 low, I32 high) {
  OCTAVO_EACH_PART(I32, IntRegister(vtrn1q_s16(int16x8_t(low.part[p]), int16x8_t(high.part[p]))));
}

#endif

}  // namespace
}  // namespace octavo
