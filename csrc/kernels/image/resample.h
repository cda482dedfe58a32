// Pooling and resizing, one axis at a time: a run is a whole line for the first pass, and a pixel for the second.
#pragma once

#include "kernels/quantize/codes.h"

namespace octavo {
namespace {

// `count` values of a run, in `Vecs` vectors of which only the last can be partial.
template <int Vecs, class T, class Load>
OCTAVO_INLINE void mix_piece(const T* data, Index stride, Taps taps, int count, float* out, Load load_values) {
  const auto lanes = [&](int v) OCTAVO_ALWAYS { return v + 1 < Vecs ? kLanes : count - v * kLanes; };
  const T* run = data + taps.first * stride;
  F32 sums[Vecs];
  OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
    sums[v] = fma(load_values(run + v * kLanes, lanes(v)), splat(taps.first_weight), splat(0));
  }
  for (Index tap = 1; tap < taps.count; ++tap) {
    run += taps.stride * stride;
    OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
      sums[v] = fma(load_values(run + v * kLanes, lanes(v)), splat(taps.other_weight), sums[v]);
    }
  }
  OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { store(out + v * kLanes, sums[v], lanes(v)); }
}

// The whole pieces of every run come first, so that the loop over short runs has no decisions in it.
template <class T, class Load>
OCTAVO_INLINE void mix_runs_of(const T* data, const Runs& runs, const Taps* taps, Index total, float* out,
                               Load load_values) {
  const Index width = runs.width, stride = runs.stride;
  constexpr int kPiece = 4 * kLanes;
  const Index whole = width / kPiece * kPiece;
  for (Index i = 0; whole > 0 && i < total; ++i) {
    for (Index at = 0; at < whole; at += kPiece)
      mix_piece<4>(data + at, stride, taps[i], kPiece, out + i * width + at, load_values);
  }
  const auto mix_rest = [&](auto vecs) OCTAVO_ALWAYS {
    for (Index i = 0; i < total; ++i)
      mix_piece<vecs>(data + whole, stride, taps[i], static_cast<int>(width - whole), out + i * width + whole,
                      load_values);
  };
  const Index vecs = (width - whole + kLanes - 1) / kLanes;
  if (vecs == 1) mix_rest(Constant<1>{});
  if (vecs == 2) mix_rest(Constant<2>{});
  if (vecs == 3) mix_rest(Constant<3>{});
  if (vecs == 4) mix_rest(Constant<4>{});
}

void mix_runs(const Runs& runs, const Taps* taps, Index total, float* out) {
  if (runs.are_codes) {
    const auto centered = [zero = runs.zero](const uint8_t* codes, int count)
                              OCTAVO_ALWAYS { return levels_of(load_codes(codes, count), zero); };
    return mix_runs_of(static_cast<const uint8_t*>(runs.data), runs, taps, total, out, centered);
  }
  mix_runs_of(static_cast<const float*>(runs.data), runs, taps, total, out,
              [](const float* x, int count) OCTAVO_ALWAYS { return load(x, count); });
}

template <class Greater>
OCTAVO_INLINE void greatest_of_bytes(const uint8_t* data, Index bytes, Index stride, const Taps* all_taps, Index total,
                                     uint8_t* out, Greater greater_of) {
  for (Index i = 0; i < total; ++i, out += bytes) {
    const Taps taps = all_taps[i];
    for_pieces<kVectorBytes>(bytes, [&](Index start, int count) OCTAVO_ALWAYS {
      const uint8_t* run = data + taps.first * stride + start;
      I32 best = load_bytes(run, count);
      for (Index tap = 1; tap < taps.count; ++tap)
        best = greater_of(best, load_bytes(run + tap * taps.stride * stride, count));
      store_bytes(out + start, best, count);
    });
  }
}

void greatest_of_runs(const Runs& runs, const Taps* taps, Index total, void* out) {
  const auto* data = static_cast<const uint8_t*>(runs.data);
  if (runs.are_codes)
    return greatest_of_bytes(data, runs.width, runs.stride, taps, total, static_cast<uint8_t*>(out),
                             [](I32 a, I32 b) { return max_bytes(a, b); });
  greatest_of_bytes(data, runs.width * Index{sizeof(float)}, runs.stride * Index{sizeof(float)}, taps, total,
                    static_cast<uint8_t*>(out), [](I32 a, I32 b) { return bits_of(max(from_bits(b), from_bits(a))); });
}

}  // namespace
}  // namespace octavo
