// Depthwise convolution on floats. A tile is a few pixels of 16 channels, which share the load of each weight.
#pragma once

#include "kernels/gemm/tile.h"

namespace octavo {
namespace {

template <int Pixels, bool IsWhole>
OCTAVO_INLINE void depthwise_tile(const FloatDepthwise& p, const float* x, Index channel, int lanes, const Clamp& clamp,
                                  float* out, Index out_stride) {
  const F32 bias = p.bias ? load(p.bias + channel) : splat(0);
  F32 sums[Pixels];
  OCTAVO_UNROLL for (F32& sum : sums) { sum = bias; }
  const float* weights = p.weights + channel / kPanel * p.panel_stride;
  for (Index line = 0; line < p.lines; ++line, weights += p.window_width * kPanel) {
    const float* at = x + line * p.line_stride + channel;
    for (Index tap = 0; tap < p.taps; ++tap, at += p.tap_stride) {
      const F32 weight = load(weights + tap * kPanel);
      OCTAVO_UNROLL for (int i = 0; i < Pixels; ++i) {
        sums[i] = fma(load(at + i * p.pixel_stride, IsWhole ? kLanes : lanes), weight, sums[i]);
      }
    }
  }
  if (clamp.applies) {
    OCTAVO_UNROLL for (F32& sum : sums) { sum = clamp(sum); }
  }
  OCTAVO_UNROLL for (int i = 0; i < Pixels; ++i) { store(out + i * out_stride, sums[i], IsWhole ? kLanes : lanes); }
}

// Fills `Pixels` rows of `staged`, from row `first` on.
template <int Pixels>
__attribute__((noinline)) void depthwise_pixels(const FloatDepthwise& product, const Clamp& clamp, const Staged& staged,
                                                Index first) {
  const FloatDepthwise p = product;
  const float* x = p.x + (staged.row + first) * p.pixel_stride;
  const Index stride = staged.stride, channel = staged.column, count = staged.columns;
  float* out = staged.values + first * stride;
  Index at = 0;
  for (; at + kLanes <= count; at += kLanes)
    depthwise_tile<Pixels, true>(p, x, channel + at, kLanes, clamp, out + at, stride);
  if (at < count)
    depthwise_tile<Pixels, false>(p, x, channel + at, static_cast<int>(count - at), clamp, out + at, stride);
}

void float_depthwise(const FloatDepthwise& product, const Epilogue& epilogue, Index pixels, Index channels) {
  constexpr int kPixels = lesser(kTileSums, kMostRows), kHalf = greater(1, kPixels / 2), kMostChannels = 256;
  alignas(64) float values[kPixels * kMostChannels];
  const auto stride = lesser<Index>(kMostChannels, (channels + kLanes - 1) / kLanes * kLanes);
  const Index together = kMostChannels / stride * kPixels;
  const FloatFinish finish(epilogue);
  const bool is_final = finish.in_registers && !finish.add;  // Then the tiles store their own results.
  const Clamp clamp = is_final ? finish.clamp : Clamp();
  for (Index pixel = 0; pixel < pixels; pixel += together) {
    for (Index channel = 0; channel < channels; channel += stride) {
      Staged staged{
          values, stride, pixel, channel, lesser(together, pixels - pixel), lesser(stride, channels - channel)};
      if (is_final) {
        staged.values = element(static_cast<float*>(epilogue.out), epilogue.stride, pixel, channel);
        staged.stride = epilogue.stride;
      }
      Index done = 0;
      for (; done + kPixels <= staged.rows; done += kPixels) depthwise_pixels<kPixels>(product, clamp, staged, done);
      for (; done + kHalf <= staged.rows; done += kHalf) depthwise_pixels<kHalf>(product, clamp, staged, done);
      for (; done < staged.rows; ++done) depthwise_pixels<1>(product, clamp, staged, done);
      if (!is_final) run_epilogue(epilogue, staged);
    }
  }
}

}  // namespace
}  // namespace octavo
