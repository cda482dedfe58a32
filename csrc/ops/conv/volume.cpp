#include "ops/conv/volume.h"

namespace octavo {
namespace {

template <class Piece>
void copy_as(const uint8_t* from, Index runs, uint8_t* to, Index to_stride) {
  for (Index i = 0; i < runs; ++i) __builtin_memcpy(to + i * to_stride, from + i * sizeof(Piece), sizeof(Piece));
}

// Copies contiguous runs of `bytes` to places that lie `to_stride` apart. A first layer's runs are single values, for
// which a call of memcpy would be slow.
void spread(const Call& call, const uint8_t* from, Index runs, Index bytes, uint8_t* to, Index to_stride) {
  if (bytes == sizeof(uint8_t)) return copy_as<uint8_t>(from, runs, to, to_stride);
  if (bytes == sizeof(float)) return copy_as<float>(from, runs, to, to_stride);
  call.kernels.copy_codes(from, bytes, runs, bytes, 0, to, to_stride);
}

void fill(const Tensor& zero, Index runs, Index bytes, uint8_t* to, Index to_stride) {
  const Index zeros = zero ? zero.shape.size() : 0;
  for (Index i = 0; i < runs; ++i, to += to_stride) {
    if (zeros <= 1) {
      __builtin_memset(to, zeros == 1 ? *zero.as<uint8_t>() : 0, bytes);
    } else {
      for (Index at = 0; at < bytes; ++at) to[at] = zero.as<uint8_t>()[at % zeros];
    }
  }
}

}  // namespace

Status Volume::flatten(Call& call, const Window& window, Index channels, const Tensor& zero) {
  Tensor& x = call.inputs[0];
  rank_ = window.axes + 2;
  if (window.axes < 3) return {};
  const Window::Depth& depth = window.depth;
  const Index taps = depth.kernel, own_channels = depth.in_lines ? channels : channels / taps;
  Placement placed{};
  OCTAVO_TRY(call.expect_rank(0, rank_, rank_));
  if (x.type != Type::kFloat) OCTAVO_TRY(call.expect_codes(0));
  if (x.shape[4] != own_channels) return fail("x has ", x.shape[4], " channels, but the weights take ", own_channels);
  if (max_of(x.shape[1], max_of(x.shape[2], x.shape[3])) > kMaxSize)
    return fail("x has shape ", x.shape, ", with too many pixels");
  OCTAVO_TRY(window.place_depth(x.shape[1], placed));
  batch_ = x.shape[0];
  planes_ = placed.count;

  const Index size = x.shape[1], height = x.shape[2], width = x.shape[3];
  const Index images = checked_product({batch_, planes_});
  if (images < 0) return fail("x has shape ", x.shape, ", with too many pixels");
  x.shape = {images, depth.in_lines ? height * taps : height, width, channels};
  if (taps == 1 && depth.stride == 1 && planes_ == size) return {};
  const Index run_bytes = (depth.in_lines ? width : 1) * own_channels * size_of(x.type);
  const Index runs = depth.in_lines ? height : height * width;
  auto* flat = scratch_.take<uint8_t>(call, checked_product({images, taps, runs, run_bytes}, 1));
  if (!flat) return fail("out of memory");
  const Index plane_bytes = runs * run_bytes;
  call.for_rows(plane_bytes > 0 ? images : 0, rows_per_task(taps * plane_bytes), [&](Index first, Index count) {
    for (Index plane = first * taps; plane < (first + count) * taps; ++plane) {
      const Index image = plane / taps, tap = plane % taps;
      const Index z = image % planes_ * depth.stride + tap * depth.dilation - placed.before;
      uint8_t* to = flat + image * taps * plane_bytes + tap * run_bytes;
      if (z < 0 || z >= size) {
        fill(zero, runs, run_bytes, to, taps * run_bytes);
      } else {
        spread(call, x.as<uint8_t>() + (image / planes_ * size + z) * plane_bytes, runs, run_bytes, to,
               taps * run_bytes);
      }
    }
  });
  x.data = flat;
  return {};
}

Shape Volume::shape_of(const ImageShape& result) const {
  if (rank_ < 5) return result.as_rank(rank_);
  return {batch_, planes_, result.size[kHeight], result.size[kWidth], result.channels};
}

}  // namespace octavo
