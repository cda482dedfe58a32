#include "ops/conv/sparse_window.h"

namespace octavo {
namespace {

bool is_sparse(const ImageShape& image, const Window& window, const Placement (&placed)[2]) {
  constexpr double kMostGrowth = 4;
  double given = 1, padded = 1, gathered = 1;
  for (const int axis : {kHeight, kWidth}) {
    given *= static_cast<double>(image.size[axis]);
    padded *= static_cast<double>(window.extent(axis, placed[axis].count));
    gathered *= static_cast<double>(placed[axis].count) * static_cast<double>(window.kernel[axis]);
  }
  return padded > kMostGrowth * (given + gathered);
}

void write_padding(const Tensor& zero, Index bytes, uint8_t* pixel) {
  if (zero && zero.shape.size() > 1) {
    __builtin_memcpy(pixel, zero.data, bytes);
  } else {
    __builtin_memset(pixel, zero ? *zero.as<uint8_t>() : 0, bytes);
  }
}

}  // namespace

bool gather_if_sparse(Call& call, const Tensor& zero, Window& window, Placement (&placed)[2], Lease& scratch) {
  Tensor& x = call.inputs[0];
  const ImageShape image = ImageShape::of(x.shape);
  if (!is_sparse(image, window, placed)) return true;
  const Index height = placed[kHeight].count * window.kernel[kHeight],
              width = placed[kWidth].count * window.kernel[kWidth];
  const Index pixel_bytes = image.channels * size_of(x.type);
  auto* gathered = scratch.take<uint8_t>(call, checked_product({image.batch, height, width, pixel_bytes}));
  if (!gathered) return false;

  const auto source = [&](int axis, Index at) {
    return at / window.kernel[axis] * window.strides[axis] + at % window.kernel[axis] * window.dilations[axis] -
           placed[axis].before;
  };
  call.for_ranges(image.batch * height * width, rows_per_task(pixel_bytes), [&](Index first, Index count) {
    for (Index pixel = first; pixel < first + count; ++pixel) {
      const Index sample = pixel / width / height, line = source(kHeight, pixel / width % height),
                  column = source(kWidth, pixel % width);
      uint8_t* to = gathered + pixel * pixel_bytes;
      if (line < 0 || line >= image.size[kHeight] || column < 0 || column >= image.size[kWidth]) {
        write_padding(zero, pixel_bytes, to);
      } else {
        const Index from = (sample * image.size[kHeight] + line) * image.size[kWidth] + column;
        __builtin_memcpy(to, x.as<uint8_t>() + from * pixel_bytes, pixel_bytes);
      }
    }
  });

  x.data = gathered;
  x.shape = ImageShape{image.batch, {height, width}, image.channels}.as_rank(x.shape.rank);
  for (const int axis : {kHeight, kWidth}) {
    window.strides[axis] = window.kernel[axis];
    window.dilations[axis] = 1;
    placed[axis].before = placed[axis].after = 0;
  }
  return true;
}

}  // namespace octavo
