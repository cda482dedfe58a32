// Elementary functions built from FMA alone, so that they give the same bits on every ISA. NaN gives NaN.
//
// They work on a `Bunch` of vectors at once. Each function is a long run of dependent instructions, and the CPU only
// overlaps the runs of several vectors if their instructions are interleaved.
#pragma once

#include "simd/vector.h"

#define OCTAVO_EACH_VECTOR(expression)                                      \
  Bunch<N> result;                                                          \
  OCTAVO_UNROLL for (int i = 0; i < N; ++i) { result.v[i] = (expression); } \
  return result

namespace octavo {
namespace {

constexpr float kInfinity = __builtin_inff();

template <int N>
struct Bunch {
  F32 v[N];
};

// Wherever a bunch is expected, a float may be given, and is broadcast.
template <int N>
OCTAVO_INLINE F32 nth(const Bunch<N>& bunch, int i) {
  return bunch.v[i];
}
OCTAVO_INLINE F32 nth(float x, int /*i*/) { return splat(x); }

template <int N, class B>
OCTAVO_INLINE Bunch<N> operator+(Bunch<N> a, B b) {
  OCTAVO_EACH_VECTOR(a.v[i] + nth(b, i));
}
template <int N, class B>
OCTAVO_INLINE Bunch<N> operator*(Bunch<N> a, B b) {
  OCTAVO_EACH_VECTOR(a.v[i] * nth(b, i));
}
template <int N, class A>
OCTAVO_INLINE Bunch<N> operator/(A a, Bunch<N> b) {
  OCTAVO_EACH_VECTOR(nth(a, i) / b.v[i]);
}
template <int N, class A>
OCTAVO_INLINE Bunch<N> operator-(A a, Bunch<N> b) {
  OCTAVO_EACH_VECTOR(nth(a, i) - b.v[i]);
}
template <int N, class B, class C>
OCTAVO_INLINE Bunch<N> fma(Bunch<N> a, B b, C c) {
  OCTAVO_EACH_VECTOR(fma(a.v[i], nth(b, i), nth(c, i)));
}
template <int N>
OCTAVO_INLINE Bunch<N> at_least(float low, Bunch<N> x) {
  OCTAVO_EACH_VECTOR(max(splat(low), x.v[i]));
}
template <int N>
OCTAVO_INLINE Bunch<N> at_most(float high, Bunch<N> x) {
  OCTAVO_EACH_VECTOR(min(splat(high), x.v[i]));
}
template <int N>
OCTAVO_INLINE Bunch<N> abs(Bunch<N> x) {
  OCTAVO_EACH_VECTOR(abs(x.v[i]));
}
template <int N>
OCTAVO_INLINE Bunch<N> if_below(Bunch<N> x, float limit, Bunch<N> yes, Bunch<N> no) {
  OCTAVO_EACH_VECTOR(select(x.v[i] < splat(limit), yes.v[i], no.v[i]));
}
template <int N>
OCTAVO_INLINE Bunch<N> with_sign_of(Bunch<N> x, Bunch<N> magnitude) {
  OCTAVO_EACH_VECTOR(from_bits(bits_of(magnitude.v[i]) | (bits_of(x.v[i]) & splat_int(INT32_MIN))));
}

// Horner's rule, from the highest coefficient down.
template <int N, class... Rest>
OCTAVO_INLINE Bunch<N> polynomial(Bunch<N> x, float highest, float next, Rest... rest) {
  Bunch<N> sum = fma(x, highest, next);
  ((sum = fma(sum, x, rest)), ...);
  return sum;
}

// Adding this rounds to a whole number n, and leaves n's biased exponent in the low bits.
constexpr float kExponentMagic = 0x1.8p23F + 127;

// 2^fraction for |fraction| <= 1/2. Within 1e-7, relative, before rounding.
template <int N>
OCTAVO_INLINE Bunch<N> small_power_of_two(Bunch<N> fraction) {
  return polynomial(fraction, 0.00132647296F, 0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1.F);
}

// e^x for x <= 88.5. It is exactly 0 below -87.7, and infinite above 88.4.
template <int N>
OCTAVO_INLINE Bunch<N> exp(Bunch<N> x) {
  constexpr float kLog2E = 1.44269504F;
  x = at_least(-88.F, x);
  const Bunch<N> rounded = fma(x, kLog2E, kExponentMagic);
  const Bunch<N> mantissa = small_power_of_two(fma(x, kLog2E, kExponentMagic - rounded));
  OCTAVO_EACH_VECTOR(mantissa.v[i] * from_bits(bits_of(rounded.v[i]) << 23));
}

// numerator / (1 + e^exponent). Past 88.4 the divisor is infinite, so that the result is 0 whatever the numerator.
template <int N, class Numerator>
OCTAVO_INLINE Bunch<N> logistic(Numerator numerator, Bunch<N> exponent) {
  return numerator / (exp(at_most(88.5F, exponent)) + 1.F);
}
template <int N>
OCTAVO_INLINE Bunch<N> sigmoid(Bunch<N> x) {
  return logistic(1.F, 0.F - x);
}
template <int N>
OCTAVO_INLINE Bunch<N> silu(Bunch<N> x) {
  return logistic(x, 0.F - x);
}

template <int N>
OCTAVO_INLINE Bunch<N> elu(Bunch<N> x, float alpha) {
  return if_below(x, 0.F, fma(exp(at_most(0.F, x)), alpha, -alpha), x);
}

// x * tanh(log(1 + e^x)) = x * n / (n + 2), with n = e^x * (e^x + 2). Past 20 the quotient is 1.
template <int N>
OCTAVO_INLINE Bunch<N> mish(Bunch<N> x) {
  const Bunch<N> power = exp(at_most(20.F, x)), n = power * (power + 2.F);
  return x * (n / (n + 2.F));
}

// x/2 * (1 + tanh(u)) = x / (1 + e^(-2u)), with u = sqrt(2/pi) * (x + 0.044715 x^3).
template <int N>
OCTAVO_INLINE Bunch<N> gelu_tanh(Bunch<N> x) {
  return logistic(x, x * fma(x * x, -0.0713548163F, -1.59576912F));
}

// x * Phi(x) = max(x, 0) - t * Phi(-t) with t = |x|, and log2 Phi(-t) is a polynomial. Within 7e-8 before rounding.
// Past t = 6 the second term is below 1e-8 and is held there.
template <int N>
OCTAVO_INLINE Bunch<N> gelu(Bunch<N> x) {
  // The floating-point units limit the speed, so the clamp and the power's exponent are done on the bits.
  Bunch<N> t;
  OCTAVO_UNROLL for (int i = 0; i < N; ++i) { t.v[i] = from_bits(min(bits_of(abs(x.v[i])), bits_of(splat(6)))); }
  const Bunch<N> log_tail = polynomial(t, 6.4643491e-06F, -3.61578932e-05F, -0.000479551032F, 0.00747767789F,
                                       -0.0527530313F, -0.459136218F, -1.15111172F, -1.F);
  constexpr float kMagic = 0x1.8p23F + 256;  // The 256 reaches the sign bit, and negates the power.
  const Bunch<N> rounded = log_tail + kMagic;
  const Bunch<N> mantissa = small_power_of_two(log_tail + (kMagic - rounded));
  OCTAVO_EACH_VECTOR(
      fma(t.v[i], from_bits(bits_of(mantissa.v[i]) + (bits_of(rounded.v[i]) << 23)), max(splat(0), x.v[i])));
}

// An odd polynomial near 0, where 1 - 2 / (1 + e^2t) would cancel.
template <int N>
OCTAVO_INLINE Bunch<N> tanh(Bunch<N> x) {
  const Bunch<N> t = abs(x), square = t * t;
  const Bunch<N> series =
      polynomial(square, -0.00570497569F, 0.0206390768F, -0.0537397116F, 0.133314416F, -0.333332807F);
  return with_sign_of(x, if_below(t, 0.625F, fma(series * square, t, t), 1.F - logistic(2.F, t + t)));
}

}  // namespace
}  // namespace octavo
