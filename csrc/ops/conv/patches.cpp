#include "ops/conv/patches.h"

namespace octavo {
namespace {

Window::Planes planes_for(Attributes& attributes) {
  return attributes.integer("groups", 1, kMaxSize, 1) > 1 ? Window::Planes::kInLines : Window::Planes::kInChannels;
}

}  // namespace

Filter::Filter(Attributes& attributes, bool takes_volumes)
    : window(attributes, takes_volumes ? planes_for(attributes) : Window::Planes::kNone),
      channels(attributes.integer("channels", 1, kMaxSize)),
      columns(attributes.integer("columns", 1, kMaxSize)),
      groups(attributes.integer("groups", 1, kMaxSize, 1)),
      joins_taps(groups == 1 && window.dilations[kWidth] == 1) {
  if (channels % groups != 0 || columns % groups != 0)
    attributes.report(fail("attribute 'groups' must divide 'channels' and 'columns'"));
  if (window.rounds_up) attributes.report(fail("a convolution has no attribute 'ceil_mode'"));
  if (!window.depth.in_lines) channels *= window.depth.kernel;
  if (channels > kMaxSize) attributes.report(fail("attribute 'channels' is too large for the window's depth"));
}

bool Patches::prepare(bool needs_sums, Index overhang) {
  auto* offsets = segment_scratch_.take<Index>(call_, filter_.segments());
  if (!offsets || !pad(overhang)) return false;
  const Window& window = filter_.window;
  const Index across = filter_.segments() / window.kernel[kHeight];
  for (Index i = 0; i < filter_.segments(); ++i) {
    offsets[i] =
        (i / across * window.dilations[kHeight] * width_ + i % across * window.dilations[kWidth]) * filter_.channels;
  }
  segment_offsets_ = offsets;
  return !needs_sums || sum();
}

bool Patches::pad(Index overhang) {
  const ImageShape& shape = image_.shape();
  height_ = filter_.window.extent(kHeight, placed_[kHeight].count);
  width_ = filter_.window.extent(kWidth, placed_[kWidth].count);
  const bool inside = placed_[kHeight].before == 0 && placed_[kWidth].before == 0 && height_ <= shape.size[kHeight] &&
                      width_ <= shape.size[kWidth];
  if (inside && overhang == 0 && call_[0].type == Type::kUint8 && filter_.depth() % kQuad == 0) {
    height_ = shape.size[kHeight];
    width_ = shape.size[kWidth];
    codes_ = call_[0].as<uint8_t>();
    return true;
  }
  const Index line_bytes = width_ * shape.channels;
  // The last row is read up to a whole quad.
  const Index bytes = checked_product({shape.batch, height_, width_, shape.channels}, kQuad + overhang);
  auto* codes = code_scratch_.take<uint8_t>(call_, overhang < 0 ? -1 : bytes);
  if (!codes) return false;
  // A long line, as in 1-D, is shared among tasks too.
  const Index lines = call_.even_grain(height_, rows_per_task(line_bytes)), down = ceil_div(height_, lines);
  const Index pixels = line_bytes > 4 * kTaskElements ? rows_per_task(shape.channels) : width_,
              across = ceil_div(width_, pixels);
  call_.for_tasks(shape.batch * down * across, [&](Index task) {
    const Index sample = task / (down * across), y = task / across % down * lines, x = task % across * pixels;
    const Rectangle rectangle{sample, y - placed_[kHeight].before, min_of(lines, height_ - y),
                              x - placed_[kWidth].before, min_of(pixels, width_ - x)};
    image_.copy(call_, rectangle, 1, codes + (sample * height_ + y) * line_bytes + x * shape.channels);
  });
  codes_ = codes;
  return true;
}

bool Patches::sum() {
  const Index total = image_.shape().batch * placed_[kHeight].count * placed_[kWidth].count;
  auto* sums = sum_scratch_.take<int32_t>(call_, total * filter_.groups);
  if (!sums) return false;
  const Index grain = min_of(kMostRegionRows, rows_per_task(filter_.quads() * filter_.groups));
  call_.for_ranges(total, grain, [&](Index row, Index count) {
    Index offsets[kMostRegionRows];
    for (Index group = 0; group < filter_.groups; ++group) {
      call_.kernels.sum_rows(rows(row, count, group, offsets).left, count, sums + group * total + row);
    }
  });
  sums_ = sums;
  return true;
}

Int8Product Patches::terms(Index sample) const {
  Int8Product product{};
  product.scale = image_.grid(sample).scale;
  product.zero = image_.grid(sample).zero;
  product.row_sums = sums_;
  return product;
}

Int8Product Patches::rows(Index row, Index rows, Index group, Index (&offsets)[kMostRegionRows]) const {
  const Index down = placed_[kHeight].count, across = placed_[kWidth].count, channels = filter_.channels;
  Int8Product product = terms(row / (down * across));
  if (sums_) product.row_sums += group * image_.shape().batch * down * across + row;
  product.left = {codes_ + group * (channels / filter_.groups),
                  channels,
                  nullptr,
                  segment_offsets_,
                  filter_.segments(),
                  filter_.depth()};
  if (down == height_ && across == width_) {  // Pointwise: a plain GEMM.
    product.left.codes += row * channels;
    return product;
  }
  filter_.window.locate(placed_, shape(), row, rows, offsets);
  product.left.row_offsets = offsets;
  return product;
}

}  // namespace octavo
