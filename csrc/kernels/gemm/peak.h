// The arithmetic limit of a core: a full tile's multiply-adds, with no loads, stores or other work.
#pragma once

#include "kernels/gemm/int8_gemm.h"

namespace octavo {
namespace {

// Differs from one register to the next, so that the compiler cannot compute just one of them.
OCTAVO_INLINE I32 staircase() { return first_lanes(4) + first_lanes(8) + first_lanes(12); }

// Volatile values keep the compiler from folding the loops, merging their sums or dropping their results.
double int8_peak(Index rounds) {
  volatile int32_t unknown = 1;
  I32 sums[kDotSums];
  OCTAVO_UNROLL for (I32& sum : sums) sum = splat_int(unknown) + staircase();
  const auto a = offset_quads(splat_int(unknown));
  const SignedQuads b = signed_quads(splat_int(unknown));
#ifdef OCTAVO_MULTIPLIES_MATRICES
  constexpr int kDepth = 2 * kQuad;
  const auto add = [&](I32 sum) OCTAVO_ALWAYS {
    OCTAVO_EACH_PART(I32, matrix_dot(sum.part[p], a.bytes.part[p], b.bytes.part[p]));
  };
#else
  constexpr int kDepth = kQuad;
  const auto add = [&](I32 sum) OCTAVO_ALWAYS { return dot(sum, a, b); };
#endif
  for (Index round = 0; round < rounds; ++round) {
    OCTAVO_UNROLL for (I32& sum : sums) sum = add(sum);
  }
  OCTAVO_UNROLL for (const I32& sum : sums) unknown = sum_lanes(sum);
  return 2.0 * kLanes * kDepth * kDotSums * static_cast<double>(rounds);
}

double float_peak(Index rounds) {
  volatile float unknown = 1;
  F32 sums[kTileSums];
  OCTAVO_UNROLL for (F32& sum : sums) sum = splat(unknown) + to_float(staircase());
  const F32 a = splat(unknown), b = splat(unknown);
  for (Index round = 0; round < rounds; ++round) {
    OCTAVO_UNROLL for (F32& sum : sums) sum = fma(a, b, sum);
  }
  OCTAVO_UNROLL for (const F32& sum : sums) unknown = sum_lanes(sum);
  return 2.0 * kLanes * kTileSums * static_cast<double>(rounds);
}

}  // namespace
}  // namespace octavo
