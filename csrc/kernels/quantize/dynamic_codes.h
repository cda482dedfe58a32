// Dynamic quantization: finding the range of some floats, fitting a grid to it, and their codes on that grid.
#pragma once

#include "kernels/quantize/codes.h"

namespace octavo {
namespace {

// Beyond these, the remainder below could underflow or overflow.
constexpr float kLeastFittedScale = 1e-20F, kMostFittedScale = 1e20F;

// The same codes as `quantize` gives, for a grid that was fitted to these very values: they need no clamp, and nothing
// can overflow. A product with the reciprocal, corrected once by its exact remainder, is then the correctly rounded
// quotient.
OCTAVO_INLINE I32 fitted_levels(F32 value, float scale, float reciprocal) {
  const F32 guess = value * splat(reciprocal);
  return round_to_int(fma(fma(guess, splat(-scale), value), splat(reciprocal), guess));
}

OCTAVO_INLINE void quantize_by_reciprocal(const float* x, Index total, float scale, float reciprocal, int zero,
                                          uint8_t* codes) {
  for_pieces<kVectorBytes>(total, [&](Index start, int count) OCTAVO_ALWAYS {
    I32 levels[4];
    OCTAVO_UNROLL for (int i = 0; i < 4; ++i) {
      levels[i] = i * kLanes < count
                      ? fitted_levels(load(x + start + i * kLanes, count - i * kLanes), scale, reciprocal)
                      : splat_int(0);
    }
    store_bytes(codes + start, narrow(levels[0], levels[1], levels[2], levels[3], zero), count);
  });
}

OCTAVO_INLINE void quantize_fitted(const float* x, Index total, Grid grid, uint8_t* codes) {
  if (!(grid.scale > kLeastFittedScale && grid.scale < kMostFittedScale)) return quantize(x, total, grid, 0, codes);
  quantize_by_reciprocal(x, total, grid.scale, 1 / grid.scale, grid.zero, codes);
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

// DynamicQuantizeLinear's grid. A range that is not finite gives a scale that is not, so the results that it scales are
// not finite either.
Grid fit_grid(Range range) {
  const float scale = range.high == range.low ? 1.F : (range.high - range.low) / 255.F;
  const float zero = lesser(greater(0.F - range.low / scale, 0.F), 255.F);
  return {scale, static_cast<int>((zero + 0x1.8p23F) - 0x1.8p23F), 0, 255};
}

// Fitting the grid is most of a short row's cost, so sixteen rows share the reductions and divisions.
template <bool InOneVector>
void quantize_sixteen_rows(const float* x, Index width, uint8_t* codes, Index codes_stride, float* scales,
                           uint8_t* zeros) {
  if (InOneVector && width > kLanes) __builtin_unreachable();
  const Ranges ranges = ranges_of([&](int row) OCTAVO_ALWAYS { return scan(x + row * width, width); });
  const F32 span = ranges.high - ranges.low;
  const F32 scale = select(bits_of(abs(span)) < splat_int(1), splat(1), span / splat(255));
  const I32 zero = nearest(splat(0) - ranges.low / scale, {0, 255});
  store(scales, scale);
  store_bytes(zeros, narrow(zero, zero, zero, zero, 0), kLanes);
  float reciprocals[kLanes];
  int32_t whole_zeros[kLanes];
  store(reciprocals, splat(1) / scale);
  store_words(whole_zeros, zero);
  const bool are_usual = sum_lanes((splat(kLeastFittedScale) < scale) & (scale < splat(kMostFittedScale))) == -kLanes;
  if (InOneVector && are_usual) {  // Four rows share a narrowing.
    alignas(64) uint8_t staged[kLanes * kLanes];
    for (Index first = 0; first < kLanes; first += 4) {
      I32 four[4];
      OCTAVO_UNROLL for (Index i = 0, row = first; i < 4; ++i, ++row) {
        const F32 values = load(x + row * width, static_cast<int>(width));
        four[i] = fitted_levels(values, scales[row], reciprocals[row]) + splat_int(whole_zeros[row]);
      }
      store_words(staged + first * kLanes, narrow(four[0], four[1], four[2], four[3], 0));
    }
    return copy_codes(staged, kLanes, kLanes, width, 0, codes, codes_stride);
  }
  for (int row = 0; row < kLanes; ++row, x += width, codes += codes_stride) {
    if (are_usual) {
      quantize_by_reciprocal(x, width, scales[row], reciprocals[row], whole_zeros[row], codes);
    } else {
      quantize(x, width, {scales[row], whole_zeros[row], 0, 255}, 0, codes);
    }
  }
}

void quantize_rows(const float* x, Index rows, Index width, uint8_t* codes, Index codes_stride, float* scales,
                   uint8_t* zeros) {
  constexpr Index kShortRow = 384;  // Sixteen of them stay in L1.
  const auto sixteen = width <= kLanes ? quantize_sixteen_rows<true> : quantize_sixteen_rows<false>;
  Index first = 0;
  for (; width <= kShortRow && first + kLanes <= rows; first += kLanes)
    sixteen(x + first * width, width, codes + first * codes_stride, codes_stride, scales + first, zeros + first);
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
