// Quantizing while channels move from first to last, and the way back. Four channels of a pixel move as one word.
#pragma once

#include "kernels/quantize/codes.h"

namespace octavo {
namespace {

constexpr int kPlanePixels = 256;  // Their codes stay in L1 while the planes are walked.

void quantize_planes(const float* x, Index plane_stride, Index channels, Index pixels, Grid grid, uint8_t* codes) {
  alignas(64) uint32_t words[kPlanePixels];
  for (Index first = 0; first < pixels; first += kPlanePixels) {
    const int count = up_to(pixels - first, kPlanePixels);
    for (Index channel = 0; channel < channels; channel += kQuad) {
      const int planes = up_to(channels - channel, kQuad);
      for_pieces<kLanes>(count, [&](Index at, int lanes) OCTAVO_ALWAYS {
        I32 quads = splat_int(0);
        for (int i = 0; i < planes; ++i) {
          const F32 levels = load(x + (channel + i) * plane_stride + first + at, lanes) / splat(grid.scale);
          quads = quads | ((nearest(levels, bounds_of(grid)) + splat_int(grid.zero)) << (8 * i));
        }
        store_words(words + at, quads);
      });
      uint8_t* out = codes + first * channels + channel;
      // With three channels in all, a word's fourth byte lands on the next pixel, which is written afterwards.
      const int whole = planes == kQuad ? count : channels == 3 ? count - 1 : 0;
      for (int i = 0; i < whole; ++i) write(out + i * channels, words[i]);
      for (int i = whole; i < count; ++i) copy_few(out + i * channels, words + i, planes % kQuad);
    }
  }
}

void dequantize_planes(const uint8_t* codes, Index channels, Index pixels, Grid grid, float* y, Index plane_stride) {
  alignas(64) uint32_t words[kPlanePixels] = {};
  for (Index first = 0; first < pixels; first += kPlanePixels) {
    const int count = up_to(pixels - first, kPlanePixels);
    for (Index channel = 0; channel < channels; channel += kQuad) {
      const int planes = up_to(channels - channel, kQuad), whole = planes == kQuad ? count : 0;
      const uint8_t* in = codes + first * channels + channel;
      for (int i = 0; i < whole; ++i) words[i] = read<uint32_t>(in + i * channels);
      for (int i = whole; i < count; ++i) copy_few(words + i, in + i * channels, planes % kQuad);
      for (int i = 0; i < planes; ++i) {
        for_pieces<kLanes>(count, [&](Index at, int lanes) OCTAVO_ALWAYS {
          const I32 code = (load_words(words + at) >> (8 * i)) & splat_int(255);
          store(y + (channel + i) * plane_stride + first + at, levels_of(code, grid.zero) * splat(grid.scale), lanes);
        });
      }
    }
  }
}

}  // namespace
}  // namespace octavo
