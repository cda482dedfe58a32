// The 3 x 3 depthwise convolution from codes to codes, which most mobile networks are made of.
//
// Gathering taps into a lane costs more than multiplying them. So a quad here is the three taps of one line, and the
// window slides down up to 64 results at a time: each line is gathered once, for all the rows that it belongs to.
#pragma once

#include "kernels/gemm/requantize.h"

namespace octavo {
namespace {

// How many vectors of results have their taps gathered at once. On Arm, more than one would not fit in the registers.
#ifdef OCTAVO_MULTIPLIES_BY_LANE
constexpr int kGatheredVecs = 1;
#else
constexpr int kGatheredVecs = 4;
#endif

// The codes of one tap for that many vectors, and then zeros.
OCTAVO_INLINE I32 load_tap(const uint8_t* codes) {
  OCTAVO_EACH_PART(I32, p * OCTAVO_REGISTER_BYTES < kGatheredVecs * kLanes
                            ? read<IntRegister>(codes + Index{p} * OCTAVO_REGISTER_BYTES)
                            : IntRegister{});
}

// What the sums of 16 channels start from.
OCTAVO_INLINE I32 depthwise_start(const DepthwiseProduct& p, Index channel) {
  const I32 start = load_words(p.channel_sums + channel) * splat_int(-p.zero);
  return kCodeOffset == 0 ? start : start + load_words(p.weight_sums + channel) * splat_int(kCodeOffset);
}

class SlidingWindow {
 public:
  static constexpr Index kFewestColumns = kGatheredVecs == 1 ? kLanes : 0;

  SlidingWindow(const DepthwiseProduct& product, const CodeFinish& finish) : product_(product), finish_(finish) {}

  // There must be at least kFewestColumns.
  void run(Index rows, Index columns) const {
    product_.vertical_stride == 1 ? run<1>(rows, columns) : run<2>(rows, columns);
  }

 private:
  static constexpr int kVecs = kGatheredVecs, kWidth = kVecs * kLanes;

  // The weights and factors of the adjacent results, which every row of the image uses.
  struct Filter {
    SignedQuads lines[3][kVecs];
    I32 start[kVecs];
    F32 factor[kVecs], bias[kVecs];
  };

  // The packed quads hold taps 0 to 3, 4 to 7, and 8. A line's fourth weight meets a level of 0, so it may be anything.
  OCTAVO_INLINE void load_filter(Index channel, Filter& filter) const {
    const DepthwiseProduct& p = product_;
    const Index quad_bytes = (p.channels + kChannelWrap) * kQuad;
    OCTAVO_UNROLL for (int v = 0; v < kVecs; ++v) {
      const Index at = channel + Index{v} * kLanes;
      const auto quad = [&](int i) OCTAVO_ALWAYS { return load_words(p.weights + i * quad_bytes + at * kQuad); };
      const I32 first = quad(0), second = quad(1), third = quad(2);
      filter.lines[0][v] = signed_quads(first);
      filter.lines[1][v] = signed_quads(((first >> 24) & splat_int(0xFF)) | (second << 8));
      filter.lines[2][v] = signed_quads(((second >> 16) & splat_int(0xFFFF)) | (third << 16));
      filter.start[v] = depthwise_start(p, at);
      filter.factor[v] = load(p.channel_scales + at) * splat(p.scale * finish_.inverse_scale);
      filter.bias[v] = p.bias ? load(p.bias + at) * splat(finish_.inverse_scale) : splat(0);
    }
  }

  template <int Stride>
  __attribute__((noinline)) void run(Index rows, Index columns) const {
    const Index channels = product_.channels, wrap = kWidth % channels;
    Filter filter;
    for (Index column = 0, channel = 0; column < columns; column += kWidth) {
      if (kVecs == 1 && column + kWidth > columns) {  // A partial vector would be stored through the stack.
        load_filter((columns - kWidth) % channels, filter);
        return slide_whole<Stride>(filter, rows, columns - kWidth);
      }
      if (column == 0 || wrap != 0) load_filter(channel, filter);
      if constexpr (kVecs == 1) {
        slide_whole<Stride>(filter, rows, column);
      } else {
        slide<Stride>(filter, rows, column, up_to(columns - column, kWidth));
      }
      channel += channel + wrap < channels ? wrap : wrap - channels;
    }
  }

  // Not inlined, so that the filter is loaded where it is used. The registers cannot hold all of it.
  template <int Stride>
  __attribute__((noinline)) void slide_whole(const Filter& filter, Index rows, Index column) const {
    slide<Stride>(filter, rows, column, kWidth);
  }

  template <int Stride>
  OCTAVO_INLINE void slide(const Filter& filter, Index rows, Index column, int count) const {
    const Index line_stride = product_.stride / Stride, out_stride = finish_.stride;
    const Index second = product_.tap_offsets[1], third = product_.tap_offsets[2];
    const Narrower narrower = finish_.narrower;
    const uint8_t* line = product_.codes + column;
    uint8_t* out = finish_.out + column;
    // Calls use(v, codes) on each vector of the next line.
    const auto next_line = [&](auto use) OCTAVO_ALWAYS {
      const I32 taps[kQuad] = {load_tap(line), load_tap(line + second), load_tap(line + third),
                               splat_byte(kCodeOffset)};
      I32 quads[4];
      interleave(taps, quads);
      OCTAVO_UNROLL for (int v = 0; v < kVecs; ++v) { use(v, offset_quads(quads[v])); }
      line += line_stride;
    };

    // The partial sums of the output rows that have seen one of their three input lines, and two.
    I32 after_one[kVecs], after_two[kVecs];
    next_line([&](int v, auto codes) OCTAVO_ALWAYS { after_one[v] = dot(filter.start[v], codes, filter.lines[0][v]); });
    const auto take_middle = [&](int v, auto codes) OCTAVO_ALWAYS {
      after_two[v] = dot(after_one[v], codes, filter.lines[1][v]);
      if (Stride == 1) after_one[v] = dot(filter.start[v], codes, filter.lines[0][v]);
    };
    if (Stride == 1) next_line(take_middle);
    for (Index row = 0; row < rows; ++row, out += out_stride) {
      if (Stride == 2) next_line(take_middle);
      I32 rounded[4] = {};
      next_line([&](int v, auto codes) OCTAVO_ALWAYS {
        const I32 sums = dot(after_two[v], codes, filter.lines[2][v]);
        rounded[v] = narrower.round(fma(to_float(sums), filter.factor[v], filter.bias[v]));
        if constexpr (kVecs == 1) forget_loads();
        if (Stride == 1) return take_middle(v, codes);
        after_one[v] = dot(filter.start[v], codes, filter.lines[0][v]);
      });
      if (count != kWidth) {
        store_bytes(out, narrower.bytes(rounded), count);
      } else if (kWidth == kVectorBytes) {
        store_words(out, narrower.bytes(rounded));
      } else {
        write(out, narrower.bytes(rounded).part[0]);
      }
    }
  }

  const DepthwiseProduct& product_;
  const CodeFinish& finish_;
};

}  // namespace
}  // namespace octavo
