// Pooling and resizing, one axis at a time: a run is a whole line for the first pass, and a pixel for the second.
#pragma once

#include "kernels/codes.h"

namespace octavo {
namespace {

template <class T, class Load>
OCTAVO_INLINE void mix_runs_of(const T* data, Index width, const Taps* all_taps, Index total, float* out,
                               Load load_values) {
  for (Index i = 0; i < total; ++i, out += width) {
    const Taps taps = all_taps[i];
    for_pieces<4 * kLanes>(width, [&](Index start, int count) OCTAVO_ALWAYS {
      F32 sums[4] = {};
      const T* run = data + taps.first * width + start;
      for (Index tap = 0; tap < taps.count; ++tap) {
        const F32 weight = splat(tap == 0 ? taps.first_weight : taps.other_weight);
        OCTAVO_UNROLL for (int v = 0; v < 4; ++v) {
          if (v * kLanes < count)
            sums[v] = fma(load_values(run + tap * taps.step * width + v * kLanes, count - v * kLanes), weight, sums[v]);
        }
      }
      OCTAVO_UNROLL for (int v = 0; v < 4; ++v) {
        if (v * kLanes < count) store(out + start + v * kLanes, sums[v], count - v * kLanes);
      }
    });
  }
}

void mix_runs(const Runs& runs, const Taps* taps, Index total, float* out) {
  if (runs.are_codes) {
    const auto steps = [zero = runs.zero](const uint8_t* codes, int count)
                           OCTAVO_ALWAYS { return steps_from_zero(load_codes(codes, count), zero); };
    return mix_runs_of(static_cast<const uint8_t*>(runs.data), runs.width, taps, total, out, steps);
  }
  mix_runs_of(static_cast<const float*>(runs.data), runs.width, taps, total, out,
              [](const float* x, int count) OCTAVO_ALWAYS { return load(x, count); });
}

template <class Greater>
OCTAVO_INLINE void greatest_of_bytes(const uint8_t* data, Index bytes, const Taps* all_taps, Index total, uint8_t* out,
                                     Greater greater_of) {
  for (Index i = 0; i < total; ++i, out += bytes) {
    const Taps taps = all_taps[i];
    for_pieces<kVectorBytes>(bytes, [&](Index start, int count) OCTAVO_ALWAYS {
      const uint8_t* run = data + taps.first * bytes + start;
      I32 best = load_bytes(run, count);
      for (Index tap = 1; tap < taps.count; ++tap)
        best = greater_of(best, load_bytes(run + tap * taps.step * bytes, count));
      store_bytes(out + start, best, count);
    });
  }
}

void greatest_of_runs(const Runs& runs, const Taps* taps, Index total, void* out) {
  const auto* data = static_cast<const uint8_t*>(runs.data);
  if (runs.are_codes)
    return greatest_of_bytes(data, runs.width, taps, total, static_cast<uint8_t*>(out),
                             [](I32 a, I32 b) { return max_bytes(a, b); });
  greatest_of_bytes(data, runs.width * Index{sizeof(float)}, taps, total, static_cast<uint8_t*>(out),
                    [](I32 a, I32 b) { return bits_of(max(from_bits(b), from_bits(a))); });
}

}  // namespace
}  // namespace octavo
