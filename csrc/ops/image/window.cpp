#include "ops/image/window.h"

namespace octavo {

void read_pair(Attributes& attributes, const char* name, int axes, Index low, Index otherwise, Index (&pair)[2]) {
  pair[kHeight] = pair[kWidth] = otherwise;
  if (attributes.source.get_ints(name, nullptr, 0) >= 0)
    attributes.integers(name, pair + 2 - axes, axes, axes, low, kMaxWindow);
}

Window::Window(Attributes& attributes)
    : axes(attributes.integers("kernel", kernel, 1, 2, 1, kMaxWindow)),
      padding(static_cast<Padding>(attributes.integer("same", 0, 2, 0))),
      rounds_up(attributes.flag("ceil_mode")) {
  read_pair(attributes, "kernel", axes, 1, 1, kernel);
  read_pair(attributes, "strides", axes, 1, 1, strides);
  read_pair(attributes, "dilations", axes, 1, 1, dilations);
  read_pair(attributes, "pads_before", axes, 0, 0, before);
  read_pair(attributes, "pads_after", axes, 0, 0, after);
}

void Window::locate(const Placement (&placed)[2], const ImageShape& padded, Index first, Index count,
                    Index* offsets) const {
  const Index down = placed[kHeight].count, across = placed[kWidth].count;
  Index sample = first / (down * across), y = first / across % down, x = first % across;
  for (Index i = 0; i < count; x = 0) {
    const Index line = (sample * padded.size[kHeight] + y * strides[kHeight]) * padded.size[kWidth];
    for (; x < across && i < count; ++x) offsets[i++] = (line + x * strides[kWidth]) * padded.channels;
    if (++y == down) y = 0, ++sample;
  }
}

Status Window::place(const Call& call, Placement (&placed)[2]) const { return place(call, false, placed); }
Status Window::place_pool(const Call& call, Placement (&placed)[2]) const { return place(call, true, placed); }

Status Window::place(const Call& call, bool may_overhang, Placement (&placed)[2]) const {
  OCTAVO_TRY(call.expect_rank(0, axes + 2, axes + 2));
  const ImageShape image = ImageShape::of(call[0].shape);
  for (const int axis : {kHeight, kWidth}) {
    const Index size = image.size[axis], stride = strides[axis];
    if (size > kMaxSize) return fail("x has shape ", call[0].shape, ", with too many pixels");
    Placement& p = placed[axis] = {0, before[axis], after[axis]};
    if (padding != Padding::kExplicit) {
      const Index missing = max_of(0, extent(axis, ceil_div(size, stride)) - size);
      p.before = padding == Padding::kSameUpper ? missing / 2 : missing - missing / 2;
      p.after = missing - p.before;
    }
    const Index room = size + p.before + p.after - reach(axis);
    p.count = (rounds_up && room > 0 ? room + stride - 1 : room) / stride + 1;
    if (rounds_up && (p.count - 1) * stride >= size + p.before) --p.count;
    if (may_overhang ? p.count < 0 : room < 0) {
      return fail("a window that spans ", reach(axis), " does not fit an input ", axis == kHeight ? "height" : "width",
                  " of ", size, " with padding of ", p.before, " and ", p.after);
    }
  }
  return {};
}

}  // namespace octavo
