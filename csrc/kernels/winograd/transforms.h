// Winograd's F(4, 3) in integers, with exact results.
//
// Along one axis, four results of a window of three taps take six products in place of twelve:
//   24 * results = restore(spread_codes(six codes) * spread_weights(three weights))
// The six are called points. Applied along both axes, 16 results take 36 products in place of 144, and come out 576
// times too large. Transformed codes then stay within 25,500 and weights within 18,432, so both fit in 16 bits.
//
// The sums may wrap at 32 bits. The factor's odd part, 3 or 9, has an inverse modulo 2^32, and its power of two is
// shifted out. That loses the top 3 or 6 bits, so the true sum must fit in the 29 or 26 that remain.
#pragma once

#include "kernels/quantize/codes.h"

namespace octavo {
namespace {

constexpr int kPoints = 6, kResults = 4, kTaps = 3;

// A square that is `Lines` results high. One of a single line is not transformed down the image.
template <int Lines>
struct Form {
  static constexpr bool kBothAxes = Lines > 1;
  static constexpr int kPointsDown = kBothAxes ? kPoints : 1, kTapsDown = kBothAxes ? kTaps : 1;
  static constexpr int kAllPoints = kPointsDown * kPoints;
  static constexpr int kShift = kBothAxes ? 6 : 3;
  static constexpr auto kInverse = static_cast<int32_t>(kBothAxes ? 0x38E38E39U : 0xAAAAAAABU);
  // If a column's positive weights sum to no more than this, and its negative ones to no less than its opposite, then
  // no codes can make a sum too large.
  static constexpr int32_t kMostWeight = ((1 << (31 - kShift)) - 1) / 255;

  static OCTAVO_INLINE I32 exact_sums(I32 restored) { return (restored * splat_int(kInverse)) >> kShift; }
};

// Unsigned, so that intermediate values may wrap.
OCTAVO_INLINE void spread_codes(const UnsignedShorts (&x)[kPoints], UnsignedShorts (&points)[kPoints]) {
  const UnsignedShorts even = x[4] - x[2], odd = x[3] - x[1], twice_odd = odd + odd;
  const UnsignedShorts far_even = x[4] - (x[2] << 2), far_odd = x[3] - (x[1] << 2);
  points[0] = ((x[0] - x[2]) << 2) + even;
  points[1] = far_even + far_odd;
  points[2] = far_even - far_odd;
  points[3] = even + twice_odd;
  points[4] = even - twice_odd;
  points[5] = x[5] - x[3] - (twice_odd + twice_odd);
}

// The last point is a quarter of what the factor of 24 would make it, to stay in 16 bits. `restore` makes up for that.
OCTAVO_INLINE void spread_weights(const I32 (&w)[kTaps], I32 (&points)[kPoints]) {
  const I32 ends = w[0] + w[2], weighted_ends = w[0] + (w[2] << 2);
  points[0] = (w[0] << 2) + (w[0] << 1);
  points[1] = (splat_int(0) - ends - w[1]) << 2;
  points[2] = (w[1] - ends) << 2;
  points[3] = weighted_ends + (w[1] << 1);
  points[4] = weighted_ends - (w[1] << 1);
  points[5] = (w[2] << 2) + (w[2] << 1);
}

// point(i) gives each of the six sums once.
template <class Point>
OCTAVO_INLINE void restore(Point point, I32 (&results)[kResults]) {
  const I32 p1 = point(1), p2 = point(2), near_sum = p1 + p2, near_difference = p1 - p2;
  const I32 p3 = point(3), p4 = point(4), far_sum = p3 + p4, far_difference = p3 - p4;
  const I32 twice_far = far_difference + far_difference;
  results[0] = point(0) + near_sum + far_sum;
  results[1] = near_difference + twice_far;
  results[2] = near_sum + (far_sum << 2);
  results[3] = near_difference + ((twice_far + point(5)) << 2);
}

}  // namespace
}  // namespace octavo
