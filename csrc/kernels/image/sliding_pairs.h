// The sliding window of sliding_window.h, for AVX2 without VNNI.
//
// There a quad takes two products of pairs, and 64 results take far more than the 16 registers. So this window is 16
// results wide, and forms the nine taps into five pairs: the first two of each line, and the last column's from top to
// middle and from middle to bottom.
#pragma once

#include "kernels/image/tap_pairs.h"

namespace octavo {
namespace {

class SlidingWindow {
 public:
  static constexpr Index kFewestColumns = 0;

  SlidingWindow(const DepthwiseProduct& product, const CodeFinish& finish) : product_(product), finish_(finish) {}

  // There must be at least two rows.
  void run(Index rows, Index columns) const {
    const Index channels = product_.channels, period = channel_period(channels);
    for (Index first = 0; first < lesser(period, columns); first += kVectorBytes) {
      Filter filters[kVecs];
      for (int v = 0; v < kVecs; ++v) load_filter(first % channels + Index{v} * kLanes, filters[v]);
      product_.vertical_stride == 1 ? slide_all<1>(filters, rows, first, period, columns)
                                    : slide_all<2>(filters, rows, first, period, columns);
    }
  }

 private:
  static constexpr int kVecs = 4;  // A cache line of results is finished before the next is begun.

  // In the zipped order.
  struct Filter {
    I32 lines[3], upper, lower, start;
    F32 factor, bias;
  };

  void load_filter(Index channel, Filter& filter) const {
    const ZippedChannels channels(product_, channel);
    OCTAVO_UNROLL for (Index y = 0; y < 3; ++y) { filter.lines[y] = channels.pair(3 * y, 3 * y + 1); }
    filter.upper = channels.pair(2, 5);
    filter.lower = channels.tap(8) << 16;
    filter.start = channels.start();
    filter.factor = channels.factor(finish_.inverse_scale);
    filter.bias = channels.bias(finish_.inverse_scale);
  }

  template <int Stride>
  __attribute__((noinline)) void slide_all(const Filter (&filters)[kVecs], Index rows, Index first, Index period,
                                           Index columns) const {
    const Narrower narrower = finish_.narrower;
    for (; first < columns; first += period) {
      for (Index v = 0, column = first; v < kVecs && column < columns; ++v, column += kLanes) {
        if (column + kLanes <= columns) {
          slide<Stride>(filters[v], rows, column, narrower,
                        [&](uint8_t* out, I32 levels) OCTAVO_ALWAYS { narrower.store_zipped(out, levels); });
          continue;
        }
        slide<Stride>(filters[v], rows, column, narrower, [&](uint8_t* out, I32 levels) OCTAVO_ALWAYS {
          uint8_t staged[kVectorBytes];
          narrower.store_zipped(staged, levels);
          copy_few(out, staged, static_cast<int>(columns - column) & (kLanes - 1));
        });
      }
    }
  }

  template <int Stride, class Store>
  OCTAVO_INLINE void slide(const Filter& filter, Index rows, Index column, const Narrower& narrower,
                           Store store_row) const {
    const Index line_stride = product_.stride / Stride, out_stride = finish_.stride;
    const Index second = product_.tap_offsets[1], third = product_.tap_offsets[2];
    const uint8_t* line = product_.codes + column;
    uint8_t* out = finish_.out + column;
    Shorts last{};
    I32 across, down;  // The line's first two taps, and its third with that of the line before.
    const auto next_line = [&]() OCTAVO_ALWAYS {
      const Shorts above = last;
      last = load_shorts(line + third);
      across = zip_shorts(load_shorts(line), load_shorts(line + second));
      down = zip_shorts(above, last);
      line += line_stride;
    };
    const auto times = [](I32 codes, const I32& weights)
                           OCTAVO_ALWAYS { return multiply_zipped(codes, load_words(&weights)); };
    const auto as_top = [&]() OCTAVO_ALWAYS { return load_words(&filter.start) + times(across, filter.lines[0]); };
    const auto as_middle = [&]() OCTAVO_ALWAYS { return times(across, filter.lines[1]) + times(down, filter.upper); };

    // The partial sums of the output rows that have seen one of their three input lines, and two.
    next_line();
    I32 after_one = as_top(), after_two;
    if constexpr (Stride == 1) {
      next_line();
      after_two = after_one + as_middle();
      after_one = as_top();
    }
    const auto next_sums = [&]() OCTAVO_ALWAYS {
      if constexpr (Stride == 2) {
        next_line();
        after_two = after_one + as_middle();
      }
      next_line();
      const I32 sums = after_two + times(across, filter.lines[2]) + times(down, filter.lower);
      if constexpr (Stride == 1) after_two = after_one + as_middle();
      after_one = as_top();
      return sums;
    };
    const auto rounded = [&](I32 sums) OCTAVO_ALWAYS {
      return narrower.round(
          fma(to_float(sums), from_bits(load_words(&filter.factor)), from_bits(load_words(&filter.bias))));
    };
    // From load to store, a row is too long a run of dependent instructions for the CPU to overlap with the next.
    // So each turn works on three rows, at different stages.
    I32 ready = rounded(next_sums()), sums = next_sums();
    for (rows -= 2; rows > 0; --rows, out += out_stride) {
      forget_loads();
      store_row(out, ready);
      ready = rounded(sums);
      sums = next_sums();
    }
    store_row(out, ready);
    store_row(out + out_stride, rounded(sums));
  }

  const DepthwiseProduct& product_;
  const CodeFinish& finish_;
};

}  // namespace
}  // namespace octavo
