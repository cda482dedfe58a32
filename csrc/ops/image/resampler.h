// What pooling and resizing share: each result is a mix, or the greatest, of some lines and then of some pixels.
#pragma once

#include "ops/core/node_epilogue.h"
#include "ops/image/window.h"

namespace octavo {

// Input 0 is the image, as floats or unsigned codes. To mix codes, inputs 1 and 2 are their scale and zero point.
class Resampler {
 public:
  static Status check(const Call& call, bool mixes);

  Resampler(Call& call, Index height, Index width)
      : call_(call), image_(ImageShape::of(call[0].shape)), result_{image_.batch, {height, width}, image_.channels} {}

  [[nodiscard]] Shape shape() const { return result_.as_rank(call_[0].shape.rank); }

  // Fills in taps_of(axis, position) for each position. False if there is nothing to do, or no memory.
  template <class TapsOf>
  [[nodiscard]] bool plan(const TapsOf& taps_of) {
    if (shape().size() == 0) return false;
    taps_[kHeight] = scratch_.take<Taps>(call_, result_.size[kHeight] + result_.size[kWidth]);
    if (!taps_[kHeight]) return false;
    taps_[kWidth] = taps_[kHeight] + result_.size[kHeight];
    for (const int axis : {kHeight, kWidth}) {
      for (Index position = 0; position < result_.size[axis]; ++position)
        taps_[axis][position] = taps_of(axis, position);
    }
    return true;
  }

  void mix(const BoundEpilogue& output) const;
  void take_greatest(uint8_t* out) const;

 private:
  // A piece of one line of the result.
  struct Piece {
    Index row, x, pixels, channel, channels;
  };

  // `count` elements of each of the lines from which a row of the result is made.
  [[nodiscard]] Runs lines_for(Index row, Index start, Index count) const;
  // Calls down(row, start, count, line), which fills that part of a line whose elements have `item` bytes, and then
  // across(piece, line) with the whole line. repeat(row) may stand in for both if the row before has the same taps.
  template <class Down, class Across, class Repeat>
  void run_passes(Index item, const Down& down, const Across& across, const Repeat& repeat) const;

  Call& call_;
  ImageShape image_, result_;
  Taps* taps_[2] = {};
  Lease scratch_;
};

}  // namespace octavo
