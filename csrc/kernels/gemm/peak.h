// The arithmetic limit of a core: a full tile's multiply-adds, with no loads, stores or other work.
#pragma once

#include "kernels/gemm/int8_gemm.h"

namespace octavo {
namespace {

// Volatile values keep the compiler from folding the loops, merging their sums or dropping their results.
double int8_peak(Index rounds) {
  volatile int32_t unknown = 1;
  I32 sums[kDotSums];
  OCTAVO_UNROLL for (I32& sum : sums) sum = splat_int(unknown);
  const UnsignedQuads a = unsigned_quads(splat_int(unknown));
  const SignedQuads b = signed_quads(splat_int(unknown));
  for (Index round = 0; round < rounds; ++round) {
    OCTAVO_UNROLL for (I32& sum : sums) sum = dot(sum, a, b);
  }
  OCTAVO_UNROLL for (const I32& sum : sums) unknown = sum_lanes(sum);
  return 2.0 * kLanes * kQuad * kDotSums * static_cast<double>(rounds);
}

double float_peak(Index rounds) {
  volatile float unknown = 1;
  F32 sums[kTileSums];
  OCTAVO_UNROLL for (F32& sum : sums) sum = splat(unknown) + to_float(first_lanes(kLanes / 2));
  const F32 a = splat(unknown), b = splat(unknown);
  for (Index round = 0; round < rounds; ++round) {
    OCTAVO_UNROLL for (F32& sum : sums) sum = fma(a, b, sum);
  }
  OCTAVO_UNROLL for (const F32& sum : sums) unknown = sum_lanes(sum);
  return 2.0 * kLanes * kTileSums * static_cast<double>(rounds);
}

}  // namespace
}  // namespace octavo
