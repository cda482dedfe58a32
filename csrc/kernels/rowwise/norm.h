// Normalization. The mean is taken first and the squares around it, so a large mean costs no accuracy.
#pragma once

#include "kernels/epilogue/steps.h"

namespace octavo {
namespace {

// Sums term(at, count, sum, which) over a row. Four partial sums hide the adder's latency, in one order on every ISA.
template <class Term>
OCTAVO_INLINE float sum_over(Index total, Term term) {
  F32 sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  for_pieces<4 * kLanes>(total, [&](Index start, int count) OCTAVO_ALWAYS {
    OCTAVO_UNROLL for (int i = 0; i < 4; ++i) {
      if (i * kLanes < count) sums[i] = term(start + i * kLanes, count - i * kLanes, sums[i], i);
    }
  });
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

OCTAVO_INLINE F32 deviation(const float* x, int count, float mean) {
  const F32 difference = load(x, count) - splat(mean);
  return count >= kLanes ? difference : select(first_lanes(count), difference, splat(0));
}
OCTAVO_INLINE float sum_of(const float* x, Index total) {
  return sum_over(total, [&](Index at, int count, F32 sum, int) OCTAVO_ALWAYS { return sum + load(x + at, count); });
}
OCTAVO_INLINE Moments moments_around(const float* x, Index total, float pivot) {
  F32 sums[2] = {splat(0), splat(0)};
  const float squares = sum_over(total, [&](Index at, int count, F32 before, int which) OCTAVO_ALWAYS {
    const F32 difference = deviation(x + at, count, pivot);
    sums[which % 2] = sums[which % 2] + difference;
    return fma(difference, difference, before);
  });
  return {pivot, sum_lanes(sums[0] + sums[1]), squares};
}

void norm_rows(const RowNorm& arguments, Index rows) {
  const RowNorm norm = arguments;
  const Index width = norm.width;
  // Each stage runs over several rows, so that one row's reduction, root and division overlap the next row's loads.
  constexpr int kTogether = 4;
  for (Index first = 0; first < rows; first += kTogether) {
    const int together = up_to(rows - first, kTogether);
    const float* x = (norm.residual ? norm.sum : norm.x) + first * width;
    if (norm.residual) {
      for_pieces<kLanes>(together * width, [&](Index offset, int count) OCTAVO_ALWAYS {
        const Index at = first * width + offset;
        store(norm.sum + at, load(norm.x + at, count) + load(norm.residual + at, count), count);
      });
    }
    float pivots[kTogether], factors[kTogether], shifts[kTogether];
    const auto size = static_cast<float>(width);
    for (int r = 0; r < together; ++r) pivots[r] = norm.centered ? sum_of(x + r * width, width) / size : 0;
    for (int r = 0; r < together; ++r) {
      const Moments row = moments_around(x + r * width, width, pivots[r]);
      const float rest = norm.centered ? row.sum / size : 0;  // The mean less the pivot.
      const float variance = greater(0.F, row.squares - rest * row.sum) / norm.divisor;
      factors[r] = 1 / (__builtin_sqrtf((norm.centered ? variance : row.squares / norm.divisor) + norm.inner_epsilon) +
                        norm.outer_epsilon);
      shifts[r] = -rest * factors[r];
    }
    for (int r = 0; r < together; ++r) {
      const float* in = x + r * width;
      float* out = norm.y + (first + r) * width;
      const F32 pivot = splat(pivots[r]), factor = splat(factors[r]), shift = splat(shifts[r]);
      for_pieces<kLanes>(width, [&](Index at, int count) OCTAVO_ALWAYS {
        const F32 gain = norm.gain ? load(norm.gain + at, count) : splat(1);
        const F32 bias = norm.bias ? load(norm.bias + at, count) : splat(0);
        store(out + at, fma(fma(load(in + at, count) - pivot, factor, shift), gain, bias), count);
      });
    }
  }
}

Moments moments(const float* x, Index total) {
  return moments_around(x, total, sum_of(x, total) / static_cast<float>(total));
}

// Standardizes a run, and meanwhile fetches what comes after it.
struct Standardizer {
  static constexpr Index kSoon = 512;
  const float* x;
  Standard standard;
  Index ahead;
  uintptr_t out, out_size;

  [[nodiscard]] OCTAVO_INLINE F32 at(Index index, int count) const {
    prefetch_to_l2(reinterpret_cast<uintptr_t>(x) + (index + greater(ahead, kSoon)) * sizeof(float));
    prefetch_to_l2(out + (index + kSoon) * out_size);
    return fma(load(x + index, count) - splat(standard.mean), splat(standard.factor), splat(standard.shift));
  }
};

// In one loop, the function's arithmetic hides the wait for memory.
template <class Function>
OCTAVO_INLINE void standardize_floats(const Standardizer values, Index total, float* out, Function function) {
  for_pieces<kTileWidth * kLanes>(total, [&](Index start, int count) OCTAVO_ALWAYS {
    Bunch<kTileWidth> y;
    OCTAVO_UNROLL for (int i = 0; i < kTileWidth; ++i) {
      y.v[i] = i * kLanes < count ? values.at(start + i * kLanes, count - i * kLanes) : splat(0);
    }
    y = function(y);
    OCTAVO_UNROLL for (int i = 0; i < kTileWidth; ++i) {
      if (i * kLanes < count) store(out + start + i * kLanes, y.v[i], count - i * kLanes);
    }
  });
}

void standardize(const float* x, Index total, Standard standard, Index ahead, const Epilogue& epilogue) {
  const bool stores_floats = epilogue.store == Store::kFloats;
  const Standardizer values{x, standard, ahead, reinterpret_cast<uintptr_t>(epilogue.out),
                            stores_floats ? sizeof(float) : 1};
  if (stores_floats && epilogue.step_count <= 1) {
    const auto run = [&](auto function) OCTAVO_ALWAYS {
      standardize_floats(values, total, static_cast<float*>(epilogue.out), function);
    };
    if (epilogue.step_count == 0) return run([](auto y) OCTAVO_ALWAYS { return y; });
    return with_function(epilogue.steps[0], run);
  }
  constexpr int kChunk = 256;
  alignas(64) float chunk[kChunk];
  for (Index start = 0; start < total; start += kChunk) {
    const int size = up_to(total - start, kChunk);
    for_pieces<kLanes>(size,
                       [&](Index at, int count) OCTAVO_ALWAYS { store(chunk + at, values.at(start + at, count)); });
    run_epilogue(epilogue, {chunk, kChunk, 0, start, 1, size});
  }
}

}  // namespace
}  // namespace octavo
