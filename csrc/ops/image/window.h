// A window that slides over images of [batch, height, width, channels], or over [batch, width, channels] as images
// one line high. A convolution's may also slide through volumes of [batch, depth, height, width, channels].
#pragma once

#include "ops/core/operator.h"
#include "ops/image/choices.h"

namespace octavo {

constexpr int kHeight = 0, kWidth = 1;

struct ImageShape {
  Index batch, size[2], channels;

  static ImageShape of(const Shape& shape) {
    return {shape[0], {shape.rank == 4 ? shape[1] : 1, shape.from_end(1)}, shape.from_end(0)};
  }
  [[nodiscard]] Index pixels() const { return size[kHeight] * size[kWidth]; }
  [[nodiscard]] Shape as_rank(int rank) const {
    return rank == 4 ? Shape{batch, size[kHeight], size[kWidth], channels} : Shape{batch, size[kWidth], channels};
  }
};

// Where the window stands along one axis of one input.
struct Placement {
  Index count;          // Of positions.
  Index before, after;  // Padding.
};

// Reads an attribute with a number for each spatial axis. In 1-D the height gets `otherwise`, as both do if it is
// absent. In 3-D the depth's number is passed over.
void read_pair(Attributes& attributes, const char* name, int axes, Index low, Index otherwise, Index (&pair)[2]);

struct Window {
  // The third axis. The planes under the window are merged into one image, which Window's other members then describe.
  // Usually the planes' channels lie side by side in each pixel. With `in_lines` their lines are interleaved instead,
  // which keeps the channels of each group together.
  struct Depth {
    Index kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;
    bool in_lines = false;
  };
  enum class Planes : uint8_t { kNone, kInChannels, kInLines };

  explicit Window(Attributes& attributes, Planes planes = Planes::kNone);

  [[nodiscard]] Index reach(int axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  // The padded input that `count` positions cover.
  [[nodiscard]] Index extent(int axis, Index count) const { return (count - 1) * strides[axis] + reach(axis); }
  // For a convolution of input 0. Fails unless that has the right rank, and the window fits into it.
  Status place(const Call& call, Placement (&placed)[2]) const;
  // For a pool. Like onnxruntime, it rounds towards zero when it counts the positions of a window that is larger than
  // the padded image. That leaves one partial window, or none, or is an error.
  Status place_pool(const Call& call, Placement (&placed)[2]) const;
  // Along the depth of a volume with `size` planes.
  Status place_depth(Index size, Placement& placed) const;

  // Where in a padded batch the windows of `count` positions start, from position `first` on.
  void locate(const Placement (&placed)[2], const ImageShape& padded, Index first, Index count, Index* offsets) const;

  int axes;
  Index kernel[2], strides[2], dilations[2], before[2], after[2];
  Padding padding;
  bool rounds_up;  // Pooling's ceil_mode.
  Depth depth;

 private:
  void read_depth(Attributes& attributes, bool in_lines);
  Status place(const Call& call, bool may_overhang, Placement (&placed)[2]) const;
};

}  // namespace octavo
