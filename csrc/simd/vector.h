// The vector that every kernel is written on: 16 logical lanes, whatever the width of the CPU's registers.
//
// One width everywhere gives one weight layout and one order for every float sum, hence the same bits on every ISA.
// An ISA's header defines OCTAVO_REGISTER_BYTES, includes this file, and adds what compilers have no operator for.
// Everything has internal linkage, so that the linker cannot hand one ISA's code to another's caller.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#ifdef OCTAVO_COMPACT_CODE
#define OCTAVO_ALWAYS
#define OCTAVO_UNROLL
#else
#define OCTAVO_ALWAYS __attribute__((always_inline))  // For lambdas.
#define OCTAVO_UNROLL _Pragma("GCC unroll 24")
#endif
#define OCTAVO_INLINE inline OCTAVO_ALWAYS

// Repeats a statement for each register `p` of a vector. A loop would give the same code in far more compile time: GCC
// unrolls only after it has inlined, and until then it keeps every vector in memory.
#define OCTAVO_FOR_PART(index, ...) \
  {                                 \
    constexpr int p = index;        \
    __VA_ARGS__;                    \
  }
#if OCTAVO_REGISTER_BYTES == 64
#define OCTAVO_FOR_PARTS(...) OCTAVO_FOR_PART(0, __VA_ARGS__)
#elif OCTAVO_REGISTER_BYTES == 32
#define OCTAVO_FOR_PARTS(...) OCTAVO_FOR_PART(0, __VA_ARGS__) OCTAVO_FOR_PART(1, __VA_ARGS__)
#else
#define OCTAVO_FOR_PARTS(...)     \
  OCTAVO_FOR_PART(0, __VA_ARGS__) \
  OCTAVO_FOR_PART(1, __VA_ARGS__) OCTAVO_FOR_PART(2, __VA_ARGS__) OCTAVO_FOR_PART(3, __VA_ARGS__)
#endif

// Builds a vector from an expression that gives its register `p`.
#define OCTAVO_EACH_PART(Type, expression)        \
  Type result;                                    \
  OCTAVO_FOR_PARTS(result.part[p] = (expression)) \
  return result

namespace octavo {
namespace {

constexpr int kLanes = 16;
constexpr int kRegisterLanes = OCTAVO_REGISTER_BYTES / 4;
constexpr int kParts = kLanes / kRegisterLanes;

using FloatRegister = float __attribute__((vector_size(OCTAVO_REGISTER_BYTES)));
using IntRegister = int32_t __attribute__((vector_size(OCTAVO_REGISTER_BYTES)));
using UintRegister = uint32_t __attribute__((vector_size(OCTAVO_REGISTER_BYTES)));
using Shorts = int16_t __attribute__((vector_size(OCTAVO_REGISTER_BYTES)));
using UnsignedShorts = uint16_t __attribute__((vector_size(OCTAVO_REGISTER_BYTES)));

struct F32 {
  FloatRegister part[kParts];
};
// Arithmetic wraps. A comparison gives all ones where it holds.
struct I32 {
  IntRegister part[kParts];
};

template <class T>
OCTAVO_INLINE T read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}
template <class T>
OCTAVO_INLINE void write(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}
template <class T>
OCTAVO_INLINE constexpr T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
OCTAVO_INLINE constexpr T greater(T a, T b) {
  return a > b ? a : b;
}

// No load or store needs alignment.
OCTAVO_INLINE F32 load(const float* from) { OCTAVO_EACH_PART(F32, read<FloatRegister>(from + p * kRegisterLanes)); }
OCTAVO_INLINE I32 load_words(const void* from) {
  OCTAVO_EACH_PART(I32, read<IntRegister>(static_cast<const char*>(from) + p * OCTAVO_REGISTER_BYTES));
}
OCTAVO_INLINE void store(float* to, F32 v) { OCTAVO_FOR_PARTS(write(to + p * kRegisterLanes, v.part[p])); }
OCTAVO_INLINE void store_words(void* to, I32 v) {
  OCTAVO_FOR_PARTS(write(static_cast<char*>(to) + p * OCTAVO_REGISTER_BYTES, v.part[p]));
}
// Subtracting +0 keeps the sign of a zero, and compiles to a plain broadcast.
OCTAVO_INLINE F32 splat(float x) { OCTAVO_EACH_PART(F32, x - FloatRegister{}); }
OCTAVO_INLINE I32 splat_int(int32_t x) { OCTAVO_EACH_PART(I32, x - IntRegister{}); }

OCTAVO_INLINE F32 operator+(F32 a, F32 b) { OCTAVO_EACH_PART(F32, a.part[p] + b.part[p]); }
OCTAVO_INLINE F32 operator-(F32 a, F32 b) { OCTAVO_EACH_PART(F32, a.part[p] - b.part[p]); }
OCTAVO_INLINE F32 operator*(F32 a, F32 b) { OCTAVO_EACH_PART(F32, a.part[p] * b.part[p]); }
OCTAVO_INLINE F32 operator/(F32 a, F32 b) { OCTAVO_EACH_PART(F32, a.part[p] / b.part[p]); }
OCTAVO_INLINE I32 operator<(F32 a, F32 b) { OCTAVO_EACH_PART(I32, a.part[p] < b.part[p]); }
OCTAVO_INLINE I32 operator<(I32 a, I32 b) { OCTAVO_EACH_PART(I32, a.part[p] < b.part[p]); }
OCTAVO_INLINE I32 operator+(I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, IntRegister(UintRegister(a.part[p]) + UintRegister(b.part[p])));
}
OCTAVO_INLINE I32 operator-(I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, IntRegister(UintRegister(a.part[p]) - UintRegister(b.part[p])));
}
OCTAVO_INLINE I32 operator*(I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, IntRegister(UintRegister(a.part[p]) * UintRegister(b.part[p])));
}
OCTAVO_INLINE I32 operator&(I32 a, I32 b) { OCTAVO_EACH_PART(I32, a.part[p] & b.part[p]); }
OCTAVO_INLINE I32 operator|(I32 a, I32 b) { OCTAVO_EACH_PART(I32, a.part[p] | b.part[p]); }
OCTAVO_INLINE I32 operator^(I32 a, I32 b) { OCTAVO_EACH_PART(I32, a.part[p] ^ b.part[p]); }
OCTAVO_INLINE I32 operator<<(I32 a, int bits) { OCTAVO_EACH_PART(I32, IntRegister(UintRegister(a.part[p]) << bits)); }
OCTAVO_INLINE I32 operator>>(I32 a, int bits) { OCTAVO_EACH_PART(I32, a.part[p] >> bits); }

OCTAVO_INLINE I32 bits_of(F32 v) { OCTAVO_EACH_PART(I32, IntRegister(v.part[p])); }
OCTAVO_INLINE F32 from_bits(I32 v) { OCTAVO_EACH_PART(F32, FloatRegister(v.part[p])); }
OCTAVO_INLINE F32 to_float(I32 v) { OCTAVO_EACH_PART(F32, __builtin_convertvector(v.part[p], FloatRegister)); }
OCTAVO_INLINE F32 abs(F32 v) { return from_bits(bits_of(v) & splat_int(INT32_MAX)); }
OCTAVO_INLINE F32 select(I32 mask, F32 yes, F32 no) {
  OCTAVO_EACH_PART(F32, mask.part[p] < 0 ? yes.part[p] : no.part[p]);
}
OCTAVO_INLINE I32 max(I32 a, I32 b) { OCTAVO_EACH_PART(I32, a.part[p] > b.part[p] ? a.part[p] : b.part[p]); }
OCTAVO_INLINE I32 min(I32 a, I32 b) { OCTAVO_EACH_PART(I32, a.part[p] < b.part[p] ? a.part[p] : b.part[p]); }
OCTAVO_INLINE UintRegister larger(UintRegister a, UintRegister b) { return a > b ? a : b; }
OCTAVO_INLINE I32 max_unsigned(I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, IntRegister(larger(UintRegister(a.part[p]), UintRegister(b.part[p]))));
}

// All ones in the first `count` lanes.
OCTAVO_INLINE I32 first_lanes(int count) {
  static constexpr int32_t kIndices[kLanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_words(kIndices) < splat_int(count);
}

// Lane i of the result is lane Pick(i) of `a` followed by `b`.
template <int (*Pick)(int), int... Lane>
OCTAVO_INLINE FloatRegister shuffle(FloatRegister a, FloatRegister b, std::integer_sequence<int, Lane...> /*lanes*/) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick(Lane)...);
#else
  return __builtin_shuffle(a, b, IntRegister{Pick(Lane)...});
#endif
}
template <int (*Pick)(int)>
OCTAVO_INLINE FloatRegister shuffle(FloatRegister a, FloatRegister b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kRegisterLanes>{});
}
template <int Distance>
constexpr int partner_lane(int lane) {
  return lane ^ Distance;
}
template <int Half>
constexpr int zipped_lane(int lane) {
  return Half * kRegisterLanes / 2 + lane / 2 + lane % 2 * kRegisterLanes;
}

// Exchanges each lane with the one `Distance` away.
template <int Distance>
OCTAVO_INLINE F32 swap_lanes(F32 v) {
  if constexpr (Distance >= kRegisterLanes) {
    OCTAVO_EACH_PART(F32, v.part[p ^ (Distance / kRegisterLanes)]);
  } else {
    OCTAVO_EACH_PART(F32, shuffle<partner_lane<Distance>>(v.part[p], v.part[p]));
  }
}

// Combines the lanes as a tree whose shape is the same on every ISA.
template <class Combine>
OCTAVO_INLINE float reduce(F32 v, Combine combine) {
  v = combine(v, swap_lanes<8>(v));
  v = combine(v, swap_lanes<4>(v));
  v = combine(v, swap_lanes<2>(v));
  return combine(v, swap_lanes<1>(v)).part[0][0];
}
OCTAVO_INLINE float sum_lanes(F32 v) {
  return reduce(v, [](F32 a, F32 b) { return a + b; });
}
OCTAVO_INLINE int32_t sum_lanes(I32 v) {
  const auto add = [](F32 a, F32 b) { return from_bits(bits_of(a) + bits_of(b)); };
  return __builtin_bit_cast(int32_t, reduce(from_bits(v), add));
}

// Interleaves the lower (Half = 0) or upper halves of two vectors.
template <int Half>
OCTAVO_INLINE F32 zip(F32 a, F32 b) {
  F32 result;
  OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
    const int piece = Half * kParts + p;
    const FloatRegister x = a.part[piece / 2], y = b.part[piece / 2];
    result.part[p] = piece % 2 ? shuffle<zipped_lane<1>>(x, y) : shuffle<zipped_lane<0>>(x, y);
  }
  return result;
}

// Within each 128 bits, interleaves the lower or upper halves of two registers, in pieces of `Width` lanes.
template <int Width, int Half>
constexpr int unpacked_lane(int lane) {
  const int piece = lane % 4 / Width;
  return piece % 2 * kRegisterLanes + lane / 4 * 4 + Half * 2 + piece / 2 + lane % Width;
}
// Exchanges the odd pieces of one register with the even ones of another.
template <int Width, int Half>
constexpr int exchanged_lane(int lane) {
  return (lane & Width ? kRegisterLanes + lane - Width : lane) + Half * Width;
}

template <int Width>
OCTAVO_INLINE void exchange_pieces(FloatRegister (&rows)[kRegisterLanes]) {
  if constexpr (Width < kRegisterLanes) {
    OCTAVO_UNROLL for (int i = 0; i < kRegisterLanes; ++i) {
      if (i & Width) continue;
      const FloatRegister a = rows[i], b = rows[i + Width];
      rows[i] = shuffle<exchanged_lane<Width, 0>>(a, b);
      rows[i + Width] = shuffle<exchanged_lane<Width, 1>>(a, b);
    }
  }
}

// Each shuffle is one instruction on every ISA: most stay within 128 bits, and the others move whole such pieces.
OCTAVO_INLINE void transpose(FloatRegister (&rows)[kRegisterLanes]) {
  OCTAVO_UNROLL for (int i = 0; i < kRegisterLanes; i += 4) {
    const FloatRegister low01 = shuffle<unpacked_lane<1, 0>>(rows[i], rows[i + 1]),
                        high01 = shuffle<unpacked_lane<1, 1>>(rows[i], rows[i + 1]),
                        low23 = shuffle<unpacked_lane<1, 0>>(rows[i + 2], rows[i + 3]),
                        high23 = shuffle<unpacked_lane<1, 1>>(rows[i + 2], rows[i + 3]);
    rows[i] = shuffle<unpacked_lane<2, 0>>(low01, low23);
    rows[i + 1] = shuffle<unpacked_lane<2, 1>>(low01, low23);
    rows[i + 2] = shuffle<unpacked_lane<2, 0>>(high01, high23);
    rows[i + 3] = shuffle<unpacked_lane<2, 1>>(high01, high23);
  }
  exchange_pieces<4>(rows);
  exchange_pieces<8>(rows);
}

// A 16 x 16 matrix, as squares of one register's width.
OCTAVO_INLINE void transpose(F32 (&rows)[kLanes]) {
  F32 result[kLanes];
  OCTAVO_UNROLL for (int square = 0; square < kParts * kParts; ++square) {
    const int down = square / kParts, across = square % kParts;
    FloatRegister part[kRegisterLanes];
    OCTAVO_UNROLL for (int i = 0; i < kRegisterLanes; ++i) { part[i] = rows[down * kRegisterLanes + i].part[across]; }
    transpose(part);
    OCTAVO_UNROLL for (int i = 0; i < kRegisterLanes; ++i) { result[across * kRegisterLanes + i].part[down] = part[i]; }
  }
  OCTAVO_UNROLL for (int i = 0; i < kLanes; ++i) { rows[i] = result[i]; }
}

OCTAVO_INLINE void prefetch_to_l1(const void* address) { __builtin_prefetch(address, 0, 3); }
// Takes a number, since it may lie past the end of any array.
OCTAVO_INLINE void prefetch_to_l2(uintptr_t address) {
  __builtin_prefetch(__builtin_bit_cast(const void*, address), 0, 2);
}

// Makes the compiler load values again, where it would keep them and spill sums to make room.
OCTAVO_INLINE void forget_loads() { asm volatile("" ::: "memory"); }

// Copies fewer than 128 bytes without a call, which would spill a tile's registers.
OCTAVO_INLINE void copy_few(void* to, const void* from, int bytes) {
  int done = 0;
  OCTAVO_UNROLL for (int piece = 64; piece > 0; piece /= 2) {
    if (bytes & piece) {
      __builtin_memcpy(static_cast<char*>(to) + done, static_cast<const char*>(from) + done, piece);
      done += piece;
    }
  }
}

}  // namespace
}  // namespace octavo
