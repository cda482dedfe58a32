// Transforms packed int8 weights for Winograd's algorithm, once for each layer.
#pragma once

#include "kernels/winograd/transforms.h"

namespace octavo {
namespace {

OCTAVO_INLINE I32 signed_byte(I32 quads, int which) { return (quads << (24 - 8 * which)) >> 24; }

bool sums_are_within(const PackedWindow& window, int32_t most) {
  for (Index panel = 0; panel < window.panels; ++panel) {
    I32 positive = splat_int(0), negative = splat_int(0);
    for (Index quad = 0; quad < window.quads; ++quad) {
      const I32 quads = load_words(window.weights + (panel * window.quads + quad) * kVectorBytes);
      OCTAVO_UNROLL for (int i = 0; i < kQuad; ++i) {
        positive = positive + max(signed_byte(quads, i), splat_int(0));
        negative = negative - min(signed_byte(quads, i), splat_int(0));
      }
      // Held just past the limit, so that no depth makes them wrap.
      positive = min(positive, splat_int(most + 1));
      negative = min(negative, splat_int(most + 1));
    }
    if (sum_lanes(splat_int(most) < max(positive, negative)) != 0) return false;
  }
  return true;
}

// The points of one channel of the segment that starts at tap (top, left). Taps beyond the window are 0.
template <int Lines>
void spread_segment(const PackedWindow& window, const int8_t* panel, Index top, Index left, Index channel,
                    I32* points) {
  I32 lines[Form<Lines>::kTapsDown][kPoints];
  for (int y = 0; y < Form<Lines>::kTapsDown; ++y) {
    I32 taps[kTaps];
    for (int x = 0; x < kTaps; ++x) {
      const Index k = (top + y) * window.line_depth + (left + x) * window.tap_depth + channel;
      const bool inside = top + y < window.height && left + x < window.width;
      taps[x] = inside ? signed_byte(load_words(panel + k / kQuad * kVectorBytes), static_cast<int>(k % kQuad))
                       : splat_int(0);
    }
    spread_weights(taps, lines[y]);
  }
  for (int x = 0; x < kPoints; ++x) {
    if constexpr (Form<Lines>::kBothAxes) {
      I32 column[kPoints];
      spread_weights({lines[0][x], lines[1][x], lines[2][x]}, column);
      OCTAVO_UNROLL for (int y = 0; y < kPoints; ++y) { points[y * kPoints + x] = column[y]; }
    } else {
      points[x] = lines[0][x];
    }
  }
}

template <int Lines>
bool transform_weights_for(const WinogradLayer& layer, const PackedWindow& window, int32_t* transformed) {
  constexpr int kAllPoints = Form<Lines>::kAllPoints;
  if (!sums_are_within(window, Form<Lines>::kMostWeight)) return false;
  const Index segments = layer.segments_down * layer.segments_across;
  const Index point_size = segments * ((layer.channels + 1) / 2) * kPanel;
  for (Index panel = 0; panel < window.panels; ++panel) {
    const int8_t* packed = window.weights + panel * window.quads * kVectorBytes;
    int32_t* to = transformed + panel * kAllPoints * point_size;
    for (Index segment = 0; segment < segments; ++segment) {
      const Index top = segment / layer.segments_across * Form<Lines>::kTapsDown,
                  left = segment % layer.segments_across * kTaps;
      for (Index channel = 0; channel < layer.channels; channel += 2, to += kPanel) {
        const bool has_second = channel + 1 < layer.channels;
        I32 first[kAllPoints], second[kAllPoints];
        spread_segment<Lines>(window, packed, top, left, channel, first);
        if (has_second) spread_segment<Lines>(window, packed, top, left, channel + 1, second);
        for (int point = 0; point < kAllPoints; ++point) {
          const I32 low = first[point] & splat_int(0xFFFF);
          store_words(to + point * point_size, has_second ? low | (second[point] << 16) : low);
        }
      }
    }
  }
  return true;
}

bool transform_weights(const WinogradLayer& layer, const PackedWindow& window, int32_t* transformed) {
  return layer.lines == 1 ? transform_weights_for<1>(layer, window, transformed)
                          : transform_weights_for<kResults>(layer, window, transformed);
}

}  // namespace
}  // namespace octavo
