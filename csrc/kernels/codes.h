// Between floats and 8-bit codes. Included by an ISA's unit, after its vector layer, like every kernel here.
#pragma once

#include "kernels/table.h"
#include "simd/vector.h"

namespace octavo {
namespace {

constexpr int kVectorBytes = 4 * kLanes;

// Unlike the standard one, its conversion has internal linkage.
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

// A grid's ends, in steps from its zero.
struct Bounds {
  float low, high;
};
OCTAVO_INLINE Bounds bounds_of(Grid grid) {
  return {static_cast<float>(grid.low - grid.zero), static_cast<float>(grid.high - grid.zero)};
}

// NaN goes to the lowest code, as in onnxruntime.
OCTAVO_INLINE F32 clamp(F32 steps, Bounds bounds) { return min(max(steps, splat(bounds.low)), splat(bounds.high)); }
OCTAVO_INLINE I32 nearest(F32 steps, Bounds bounds) { return round_to_int(clamp(steps, bounds)); }
OCTAVO_INLINE F32 nearest_as_float(F32 steps, Bounds bounds) {
  return (clamp(steps, bounds) + splat(0x1.8p23F)) - splat(0x1.8p23F);
}
OCTAVO_INLINE F32 steps_from_zero(I32 codes, int zero) { return to_float(codes - splat_int(zero)); }
OCTAVO_INLINE I32 splat_byte(uint8_t byte) { return splat_int(static_cast<int32_t>(byte * 0x01010101U)); }

// The bytes of up to 64 codes, where steps(offset, count) gives 16 values in steps from the grid's zero.
template <class Steps>
OCTAVO_INLINE I32 encode(int count, Grid grid, Steps steps) {
  I32 codes[4];
  OCTAVO_UNROLL for (int i = 0; i < 4; ++i) {
    codes[i] = i * kLanes < count ? nearest(steps(i * kLanes, count - i * kLanes), bounds_of(grid)) : splat_int(0);
  }
  return narrow(codes[0], codes[1], codes[2], codes[3], grid.zero);
}

void quantize(const float* x, Index total, Grid grid, uint8_t flip, uint8_t* codes) {
  for_pieces<kVectorBytes>(total, [&](Index start, int count) OCTAVO_ALWAYS {
    const auto steps = [&](int offset, int left)
                           OCTAVO_ALWAYS { return load(x + start + offset, left) / splat(grid.scale); };
    store_bytes(codes + start, encode(count, grid, steps) ^ splat_byte(flip), count);
  });
}

// The same codes, for a grid that was fitted to these very values: they need no clamp, and nothing can overflow. A
// product with the reciprocal, corrected once by its exact remainder, is then the correctly rounded quotient.
OCTAVO_INLINE void quantize_fitted(const float* x, Index total, Grid grid, uint8_t* codes) {
  if (!(grid.scale > 1e-20F && grid.scale < 1e20F)) return quantize(x, total, grid, 0, codes);
  const F32 reciprocal = splat(1 / grid.scale), minus_scale = splat(-grid.scale);
  for_pieces<kVectorBytes>(total, [&](Index start, int count) OCTAVO_ALWAYS {
    I32 steps[4];
    OCTAVO_UNROLL for (int i = 0; i < 4; ++i) {
      const F32 value = i * kLanes < count ? load(x + start + i * kLanes, count - i * kLanes) : splat(0);
      const F32 guess = value * reciprocal;
      steps[i] = round_to_int(fma(fma(guess, minus_scale, value), reciprocal, guess));
    }
    store_bytes(codes + start, narrow(steps[0], steps[1], steps[2], steps[3], grid.zero), count);
  });
}

void dequantize(const uint8_t* codes, Index total, Grid grid, uint8_t flip, float* y) {
  for_pieces<kLanes>(total, [&](Index start, int count) OCTAVO_ALWAYS {
    const I32 code = load_codes(codes + start, count) ^ splat_int(flip);
    store(y + start, steps_from_zero(code, grid.zero) * splat(grid.scale), count);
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
  if (flip == 0 && width >= 2 && width < kVectorBytes) {
    if (width >= 32) return copy_short_rows<32>(from, from_stride, rows, width, to, to_stride);
    if (width >= 16) return copy_short_rows<16>(from, from_stride, rows, width, to, to_stride);
    if (width >= 8) return copy_short_rows<8>(from, from_stride, rows, width, to, to_stride);
    if (width >= 4) return copy_short_rows<4>(from, from_stride, rows, width, to, to_stride);
    return copy_short_rows<2>(from, from_stride, rows, width, to, to_stride);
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
  for_pieces<kVectorBytes>(total, [&](Index at, int count) OCTAVO_ALWAYS {
    store_bytes(to + at, look_up(table, load_bytes(from + at, count)), count);
  });
}

// A look-up costs far more than a copy, so short rows are looked up where they follow each other.
__attribute__((noinline)) void look_up_codes(const uint8_t* from, Index from_stride, Index rows, Index width,
                                             const uint8_t* table, uint8_t* to, Index to_stride) {
  constexpr Index kShortRow = 96, kStaged = 4096;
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

// As signed integers, the bits of floats order the positive ones; as unsigned, the negative ones. NaN lies beyond
// infinity in both, so it is caught for free.
struct RangeFinder {
  I32 high = splat_int(0), low = splat_int(INT32_MIN);

  OCTAVO_INLINE void include(F32 v) {
    high = max(high, bits_of(v));
    low = max_unsigned(low, bits_of(v));
  }
  [[nodiscard]] OCTAVO_INLINE Range range() const {
    return {reduce(from_bits(low), [](F32 a, F32 b) { return from_bits(max_unsigned(bits_of(a), bits_of(b))); }),
            reduce(from_bits(high), [](F32 a, F32 b) { return from_bits(max(bits_of(a), bits_of(b))); })};
  }
};

// Lane i of the result combines all the lanes of rows[i], which are overwritten.
template <class Combine>
OCTAVO_INLINE I32 reduce_each(I32 (&rows)[kLanes], Combine combine) {
  OCTAVO_UNROLL for (int half = kLanes / 2; half > 0; half /= 2) {
    OCTAVO_UNROLL for (int i = 0; i < half; ++i) {
      const F32 a = from_bits(rows[i]), b = from_bits(rows[i + half]);
      rows[i] = combine(bits_of(zip<0>(a, b)), bits_of(zip<1>(a, b)));
    }
  }
  return rows[0];
}

struct Ranges {
  F32 low, high;
};

// Lane i has the range that scan(i), a RangeFinder, has found.
template <class Scan>
OCTAVO_INLINE Ranges ranges_of(Scan scan) {
  I32 highs[kLanes], lows[kLanes];
  for (int i = 0; i < kLanes; ++i) {
    const RangeFinder finder = scan(i);
    highs[i] = finder.high;
    lows[i] = finder.low;
  }
  return {from_bits(reduce_each(lows, [](I32 a, I32 b) { return max_unsigned(a, b); })),
          from_bits(reduce_each(highs, [](I32 a, I32 b) { return max(a, b); }))};
}

OCTAVO_INLINE RangeFinder scan(const float* x, Index total) {
  RangeFinder even, odd;
  for_pieces<4 * kLanes>(total, [&](Index start, int count) OCTAVO_ALWAYS {
    OCTAVO_UNROLL for (int i = 0; i < 4; ++i) {
      if (i * kLanes < count) (i % 2 ? odd : even).include(load(x + start + i * kLanes, count - i * kLanes));
    }
  });
  return RangeFinder{max(even.high, odd.high), max_unsigned(even.low, odd.low)};
}

Range find_range(const float* x, Index total) { return scan(x, total).range(); }

// DynamicQuantizeLinear's grid. A range that is not finite gives a scale that is not, which spoils what it scales.
Grid fit_grid(Range range) {
  const float scale = range.high == range.low ? 1.F : (range.high - range.low) / 255.F;
  const float zero = lesser(greater(0.F - range.low / scale, 0.F), 255.F);
  return {scale, static_cast<int>((zero + 0x1.8p23F) - 0x1.8p23F), 0, 255};
}

// Fitting the grid is most of a short row's cost, so sixteen rows share the reductions and divisions.
void quantize_sixteen_rows(const float* x, Index width, uint8_t* codes, Index codes_stride, float* scales,
                           uint8_t* zeros) {
  const Ranges ranges = ranges_of([&](int row) OCTAVO_ALWAYS { return scan(x + row * width, width); });
  const F32 span = ranges.high - ranges.low;
  const F32 scale = select(bits_of(abs(span)) < splat_int(1), splat(1), span / splat(255));
  const I32 zero = nearest(splat(0) - ranges.low / scale, {0, 255});
  store(scales, scale);
  store_bytes(zeros, narrow(zero, zero, zero, zero, 0), kLanes);
  for (int row = 0; row < kLanes; ++row)
    quantize_fitted(x + row * width, width, {scales[row], zeros[row], 0, 255}, codes + row * codes_stride);
}

void quantize_rows(const float* x, Index rows, Index width, uint8_t* codes, Index codes_stride, float* scales,
                   uint8_t* zeros) {
  constexpr Index kShortRow = 384;  // Sixteen of them stay in L1.
  Index first = 0;
  for (; width <= kShortRow && first + kLanes <= rows; first += kLanes)
    quantize_sixteen_rows(x + first * width, width, codes + first * codes_stride, codes_stride, scales + first,
                          zeros + first);
  // Each row's grid is found one turn early, so that its reduction and divisions hide behind the row before.
  Grid next = first < rows ? fit_grid(find_range(x + first * width, width)) : Grid{};
  for (Index row = first; row < rows; ++row) {
    const Grid grid = next;
    if (row + 1 < rows) next = fit_grid(find_range(x + (row + 1) * width, width));
    scales[row] = grid.scale;
    zeros[row] = static_cast<uint8_t>(grid.zero);
    quantize_fitted(x + row * width, width, grid, codes + row * codes_stride);
  }
}

}  // namespace
}  // namespace octavo
