// Between floats and 8-bit codes. Included by an ISA's unit, after its vector layer, like every kernel here.
#pragma once

#include "kernels/table.h"
#include "simd/vector.h"

namespace octavo {
namespace {

constexpr int kVectorBytes = 4 * kLanes;

// Like std::integral_constant, whose conversion operator would have external linkage.
template <int N>
struct Constant {
  constexpr operator int() const { return N; }  // NOLINT(misc-explicit-constructor): it stands for its value
};

// How many of `left` items the next vector takes.
OCTAVO_INLINE int up_to(Index left, int most) { return static_cast<int>(lesser<Index>(left, most)); }

// Calls body(start, count) on pieces of `Size`. Whole pieces have a constant count, so their masks compile away.
template <int Size, class Body>
OCTAVO_INLINE void for_pieces(Index total, Body body) {
  Index start = 0;
  for (; start + Size <= total; start += Size) body(start, Size);
  if (start < total) body(start, static_cast<int>(total - start));
}

// For long code that many kernels inline. In WebAssembly its copies would lengthen the download.
#ifdef __wasm__
#define OCTAVO_UNROLL_NATIVELY _Pragma("nounroll")
#else
#define OCTAVO_UNROLL_NATIVELY OCTAVO_UNROLL
#endif

// Lane i of the result combines all the lanes of rows[i], which are overwritten.
template <class Combine>
OCTAVO_INLINE I32 reduce_each(I32 (&rows)[kLanes], Combine combine) {
  OCTAVO_UNROLL_NATIVELY for (int half = kLanes / 2; half > 0; half /= 2) {
    OCTAVO_UNROLL_NATIVELY for (int i = 0; i < half; ++i) {
      const F32 a = from_bits(rows[i]), b = from_bits(rows[i + half]);
      rows[i] = combine(bits_of(zip<0>(a, b)), bits_of(zip<1>(a, b)));
    }
  }
  return rows[0];
}

// A level is a value in units of a grid's scale, which is its code less the zero point. These are a grid's end levels.
struct Bounds {
  float low, high;
};
OCTAVO_INLINE Bounds bounds_of(Grid grid) {
  return {static_cast<float>(grid.low - grid.zero), static_cast<float>(grid.high - grid.zero)};
}

// NaN goes to the lowest code, as in onnxruntime.
OCTAVO_INLINE F32 clamp(F32 levels, Bounds bounds) { return min(max(levels, splat(bounds.low)), splat(bounds.high)); }
OCTAVO_INLINE I32 nearest(F32 levels, Bounds bounds) { return round_to_int(clamp(levels, bounds)); }
OCTAVO_INLINE F32 nearest_as_float(F32 levels, Bounds bounds) {
  return (clamp(levels, bounds) + splat(0x1.8p23F)) - splat(0x1.8p23F);
}
OCTAVO_INLINE F32 levels_of(I32 codes, int zero) { return to_float(codes - splat_int(zero)); }
OCTAVO_INLINE I32 splat_byte(uint8_t byte) { return splat_int(static_cast<int32_t>(byte * 0x01010101U)); }

// The bytes of up to 64 codes, where levels(offset, count) gives the levels of 16 values.
template <class Levels>
OCTAVO_INLINE I32 encode(int count, Grid grid, Levels levels) {
  I32 codes[4];
  OCTAVO_UNROLL for (int i = 0; i < 4; ++i) {
    codes[i] = i * kLanes < count ? nearest(levels(i * kLanes, count - i * kLanes), bounds_of(grid)) : splat_int(0);
  }
  return narrow(codes[0], codes[1], codes[2], codes[3], grid.zero);
}

void quantize(const float* x, Index total, Grid grid, uint8_t flip, uint8_t* codes) {
  for_pieces<kVectorBytes>(total, [&](Index start, int count) OCTAVO_ALWAYS {
    const auto levels = [&](int offset, int left)
                            OCTAVO_ALWAYS { return load(x + start + offset, left) / splat(grid.scale); };
    store_bytes(codes + start, encode(count, grid, levels) ^ splat_byte(flip), count);
  });
}

void dequantize(const uint8_t* codes, Index total, Grid grid, uint8_t flip, float* y) {
  for_pieces<kLanes>(total, [&](Index start, int count) OCTAVO_ALWAYS {
    const I32 code = load_codes(codes + start, count) ^ splat_int(flip);
    store(y + start, levels_of(code, grid.zero) * splat(grid.scale), count);
  });
}

// Two moves of `Size` bytes, which may overlap each other, cover each row.
template <int Size>
OCTAVO_INLINE void copy_short_rows(const uint8_t* from, Index from_stride, Index rows, Index width, uint8_t* to,
                                   Index to_stride) {
  for (Index row = 0; row < rows; ++row) {
    __builtin_memcpy(to + row * to_stride, from + row * from_stride, Size);
    __builtin_memcpy(to + row * to_stride + width - Size, from + row * from_stride + width - Size, Size);
  }
}

// `from` and `to` must not overlap.
__attribute__((noinline)) void copy_codes(const uint8_t* from, Index from_stride, Index rows, Index width, uint8_t flip,
                                          uint8_t* to, Index to_stride) {
  if (flip == 0 && width >= 1 && width < kVectorBytes) {
    if (width >= 32) return copy_short_rows<32>(from, from_stride, rows, width, to, to_stride);
    if (width >= 16) return copy_short_rows<16>(from, from_stride, rows, width, to, to_stride);
    if (width >= 8) return copy_short_rows<8>(from, from_stride, rows, width, to, to_stride);
    if (width >= 4) return copy_short_rows<4>(from, from_stride, rows, width, to, to_stride);
    if (width >= 2) return copy_short_rows<2>(from, from_stride, rows, width, to, to_stride);
    return copy_short_rows<1>(from, from_stride, rows, width, to, to_stride);
  }
  for (Index row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    const auto move = [&](Index at, int count) OCTAVO_ALWAYS {
      store_bytes(to + at, load_bytes(from + at, count) ^ splat_byte(flip), count);
    };
    Index at = 0;
    for (; at + kVectorBytes <= width; at += kVectorBytes) move(at, kVectorBytes);
    if (at == 0) {
      move(0, static_cast<int>(width));
    } else if (at < width) {
      move(width - kVectorBytes, kVectorBytes);
    }
  }
}

__attribute__((noinline)) void look_up_run(const uint8_t* from, Index total, const uint8_t* table, uint8_t* to) {
#ifdef OCTAVO_LOOKS_UP_IN_MEMORY
  look_up_bytes(table, from, total, to);
#else
  for_pieces<kVectorBytes>(total, [&](Index at, int count) OCTAVO_ALWAYS {
    store_bytes(to + at, look_up(table, load_bytes(from + at, count)), count);
  });
#endif
}

// A look-up costs far more than a copy, so short rows are looked up where they follow each other.
__attribute__((noinline)) void look_up_codes(const uint8_t* from, Index from_stride, Index rows, Index width,
                                             const uint8_t* table, uint8_t* to, Index to_stride) {
#ifdef OCTAVO_LOOKS_UP_IN_MEMORY
  constexpr Index kShortRow = 7, kStaged = 4096;
#else
  constexpr Index kShortRow = 96, kStaged = 4096;
#endif
  if (from_stride == width && to_stride == width) return look_up_run(from, rows * width, table, to);
  if (width > kShortRow || width % kVectorBytes == 0) {
    for (Index row = 0; row < rows; ++row) look_up_run(from + row * from_stride, width, table, to + row * to_stride);
    return;
  }
  alignas(64) uint8_t staged[kStaged];
  for (Index row = 0, most = kStaged / width; row < rows; row += most) {
    const Index count = lesser(most, rows - row);
    const uint8_t* run = from_stride == width ? from + row * width : staged;
    uint8_t* result = to_stride == width ? to + row * width : staged;
    if (run == staged) copy_codes(from + row * from_stride, from_stride, count, width, 0, staged, width);
    look_up_run(run, count * width, table, result);
    if (result == staged) copy_codes(staged, width, count, width, 0, to + row * to_stride, to_stride);
  }
}

}  // namespace
}  // namespace octavo
