#include "ops/conv/code_image.h"

#include "ops/conv/sparse_window.h"
#include "ops/quantize/code_matrix.h"
#include "ops/quantize/tensor_range.h"

namespace octavo {

Status CodeImage::bind(const Call& call, Index channels, bool zero_by_channel) {
  x_ = &call[0];
  shape_ = ImageShape::of(x_->shape);
  if (shape_.channels != channels) return fail("x has ", shape_.channels, " channels, but the weights take ", channels);
  if (!call[1] && !call[2]) return call.expect(0, Type::kFloat);
  OCTAVO_TRY(call.expect_codes(0));
  OCTAVO_TRY(call.expect_one(1, Type::kFloat));
  if (zero_by_channel && call[2] && call[2].shape.size() > 1) {
    OCTAVO_TRY(call.expect(2, x_->type, {channels}));
    channel_zeros_ = call[2].as<uint8_t>();
  } else if (call[2]) {
    OCTAVO_TRY(call.expect_one(2, x_->type));
  }
  grid_ = {*call[1].as<float>(), unsigned_zero(call, 2, x_->type), 0, 255};
  return {};
}

bool CodeImage::find_grids(Call& call) {
  if (!is_dynamic()) return true;
  auto* grids = grid_scratch_.take<Grid>(call, shape_.batch);
  if (!grids) return false;
  const Index size = shape_.pixels() * shape_.channels;
  for (Index sample = 0; sample < shape_.batch; ++sample)
    grids[sample] = fit_tensor(call, x_->as<float>() + sample * size, size);
  grids_ = grids;
  return true;
}

bool CodeImage::gather(Call& call, Window& window, Placement (&placed)[2]) {
  if (!gather_if_sparse(call, call[2], window, placed, gathered_scratch_)) return false;
  shape_ = ImageShape::of(x_->shape);
  return true;
}

void CodeImage::fill(Index sample, Index pixels, uint8_t* to) const {
  const Index channels = shape_.channels;
  if (pixels <= 0) return;
  if (!channel_zeros_) {
    __builtin_memset(to, grid(sample).zero, pixels * channels);
    return;
  }
  for (Index c = 0; c < channels; ++c) to[c] = channel_zeros_[c] ^ flip_for(x_->type);
  for (Index pixel = 1; pixel < pixels; ++pixel) __builtin_memcpy(to + pixel * channels, to, channels);
}

void CodeImage::convert(const Call& call, Index sample, Index first, Index spacing, Index pixels, uint8_t* to) const {
  const Index channels = shape_.channels, start = (sample * shape_.pixels() + first) * channels;
  const Index runs = spacing == 1 ? 1 : pixels, length = spacing == 1 ? pixels * channels : channels;
  if (!is_dynamic())
    return call.kernels.copy_codes(x_->as<uint8_t>() + start, spacing * channels, runs, length, flip_for(x_->type), to,
                                   channels);
  for (Index run = 0; run < runs; ++run) {
    call.kernels.quantize_fitted(x_->as<float>() + start + run * spacing * channels, length, grids_[sample],
                                 to + run * channels);
  }
}

void CodeImage::copy(const Call& call, const Rectangle& rectangle, Index phases, uint8_t* to) const {
  const Index width = shape_.size[kWidth], channels = shape_.channels, slots = ceil_div(rectangle.width, phases);
  for (Index phase = 0; phase < phases; ++phase) {
    const Index left = rectangle.left + phase;
    const Index first = min_of(slots, ceil_div(max_of(0, -left), phases));
    const Index end = max_of(first, min_of(slots, ceil_div(max_of(0, width - left), phases)));
    for (Index line = 0; line < rectangle.lines; ++line) {
      uint8_t* out = to + (line * phases + phase) * slots * channels;
      const Index y = rectangle.top + line;
      if (y < 0 || y >= shape_.size[kHeight] || first == end) {
        fill(rectangle.sample, slots, out);
        continue;
      }
      fill(rectangle.sample, first, out);
      convert(call, rectangle.sample, y * width + left + first * phases, phases, end - first, out + first * channels);
      fill(rectangle.sample, slots - end, out + end * channels);
    }
  }
}

}  // namespace octavo
