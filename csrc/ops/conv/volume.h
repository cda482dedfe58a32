// A convolution over three axes runs as one over two. Each plane of the result is an image of the batch, whose input
// holds all the planes that lie under the window: `Window::Depth` says how. That copies a volume once for each of the
// window's planes, which costs little beside the products. In return, every fast path of the 2-D convolution works in
// 3-D too.
#pragma once

#include "ops/image/window.h"

namespace octavo {

class Volume {
 public:
  // Replaces input 0 by that batch of images, if the window has three axes. `channels` are those of the images, and
  // `zero` is the zero point of codes, which fills the planes beyond the volume.
  Status flatten(Call& call, const Window& window, Index channels, const Tensor& zero);
  // The shape of the operator's output, for these results of the images.
  [[nodiscard]] Shape shape_of(const ImageShape& result) const;

 private:
  int rank_ = 0;
  Index batch_ = 0, planes_ = 0;
  Lease scratch_;
};

}  // namespace octavo
