// A convolution's input: unsigned codes, surrounded by their zero point. With the padding written out, every tap is
// one fixed offset from its pixel, and no kernel meets a border.
#pragma once

#include "ops/image/window.h"

namespace octavo {

// A rectangle of one sample, which may reach into the padding.
struct Rectangle {
  Index sample;
  Index top, lines;
  Index left, width;
};

class CodeImage {
 public:
  // Inputs 0 to 2 are x, its scale and its zero point. Float x has neither, and gets a grid for each sample.
  // With `zero_by_channel`, codes may have a zero point for each channel.
  Status bind(const Call& call, Index channels, bool zero_by_channel = false);
  // False if there is no memory.
  [[nodiscard]] bool find_grids(Call& call);
  // Applies `gather_if_sparse`. Call it after `find_grids`, since a grid is fitted to the whole image.
  [[nodiscard]] bool gather(Call& call, Window& window, Placement (&placed)[2]);

  [[nodiscard]] const ImageShape& shape() const { return shape_; }
  [[nodiscard]] bool is_dynamic() const { return x_->type == Type::kFloat; }
  [[nodiscard]] Grid grid(Index sample) const { return grids_ ? grids_[sample] : grid_; }
  // Null unless the zero point differs by channel. They have the type of x.
  [[nodiscard]] const uint8_t* channel_zeros() const { return channel_zeros_; }

  // Writes [lines][phases][ceil(width / phases)][channels]: pixel i of a line goes to phase i % phases.
  void copy(const Call& call, const Rectangle& rectangle, Index phases, uint8_t* to) const;

 private:
  void fill(Index sample, Index pixels, uint8_t* to) const;
  void convert(const Call& call, Index sample, Index first, Index spacing, Index pixels, uint8_t* to) const;

  const Tensor* x_ = nullptr;
  ImageShape shape_{};
  Grid grid_{};
  const Grid* grids_ = nullptr;
  const uint8_t* channel_zeros_ = nullptr;
  Lease grid_scratch_, gathered_scratch_;
};

}  // namespace octavo
