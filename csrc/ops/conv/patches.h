// The patches that a convolution multiplies, as rows for the GEMM tile. No patch is copied: a row is an offset into
// the padded image, and its taps are offsets from there.
//
// With one group and no dilation across, a line of the window is one run of bytes. A 3-channel stem then fills its
// quads as a wide layer does.
#pragma once

#include "ops/conv/code_image.h"
#include "ops/core/regions.h"

namespace octavo {

// How the weights of a convolution are laid out. In 3-D, it describes the images that `Volume` makes.
struct Filter {
  explicit Filter(Attributes& attributes, bool takes_volumes = false);

  [[nodiscard]] Index segments() const { return window.kernel[kHeight] * (joins_taps ? 1 : window.kernel[kWidth]); }
  [[nodiscard]] Index depth() const { return channels / groups * (joins_taps ? window.kernel[kWidth] : 1); }
  [[nodiscard]] Index quads() const { return segments() * ceil_div(depth(), kQuad); }
  [[nodiscard]] Index group_columns() const { return columns / groups; }
  [[nodiscard]] Index group_panels() const { return ceil_div(group_columns(), kPanel); }

  Window window;
  Index channels, columns, groups;
  bool joins_taps;  // Whether a line of the window is one run of the weights.
};

class Patches {
 public:
  Patches(Call& call, const Filter& filter, const CodeImage& image, const Placement (&placed)[2])
      : call_(call), filter_(filter), image_(image), placed_(placed) {}

  // False if there is no memory. `overhang` more bytes can be read after the padded image.
  [[nodiscard]] bool prepare(bool needs_sums, Index overhang = 0);

  // The padded image.
  [[nodiscard]] const uint8_t* codes() const { return codes_; }
  [[nodiscard]] ImageShape shape() const { return {image_.shape().batch, {height_, width_}, filter_.channels}; }
  // A product with no left side, but with a sample's grid, and the sums of the whole batch's rows.
  [[nodiscard]] Int8Product terms(Index sample) const;

  // The left side for `rows` positions from `row` on, counted through the batch. They must share a grid.
  // `offsets` is room for the product to use.
  [[nodiscard]] Int8Product rows(Index row, Index rows, Index group, Index (&offsets)[kMostRegionRows]) const;

 private:
  bool pad(Index overhang);
  bool sum();

  Call& call_;
  const Filter& filter_;
  const CodeImage& image_;
  const Placement (&placed_)[2];
  Index height_ = 0, width_ = 0;  // Of the padded image.
  const uint8_t* codes_ = nullptr;
  const Index* segment_offsets_ = nullptr;
  const int32_t* sums_ = nullptr;
  Lease code_scratch_, segment_scratch_, sum_scratch_;
};

}  // namespace octavo
