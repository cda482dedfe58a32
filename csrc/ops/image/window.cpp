#include "ops/image/window.h"

namespace octavo {
namespace {

constexpr int kMostAxes = 3;

// An attribute's numbers for the depth, the height and the width.
void read_axes(Attributes& attributes, const char* name, int axes, Index low, Index otherwise,
               Index (&values)[kMostAxes]) {
  for (Index& value : values) value = otherwise;
  if (attributes.source.get_ints(name, nullptr, 0) >= 0)
    attributes.integers(name, values + kMostAxes - axes, axes, axes, low, kMaxWindow);
}

int count_axes(Attributes& attributes, int most) {
  Index kernel[kMostAxes];
  return attributes.integers("kernel", kernel, 1, most, 1, kMaxWindow);
}

// Shares the `missing` lines between the two ends of an axis, in multiples of `unit`.
void pad_evenly(Padding padding, Index missing, Index unit, Placement& placed) {
  const Index less = missing / unit / 2 * unit;
  placed.before = padding == Padding::kSameUpper ? less : missing - less;
  placed.after = missing - placed.before;
}

Status misfit(Index reach, const char* axis, Index size, const Placement& placed) {
  return fail("a window that spans ", reach, " does not fit an input ", axis, " of ", size, " with padding of ",
              placed.before, " and ", placed.after);
}

}  // namespace

void read_pair(Attributes& attributes, const char* name, int axes, Index low, Index otherwise, Index (&pair)[2]) {
  Index values[kMostAxes];
  read_axes(attributes, name, axes, low, otherwise, values);
  pair[kHeight] = values[1];
  pair[kWidth] = values[2];
}

Window::Window(Attributes& attributes, Planes planes)
    : axes(count_axes(attributes, planes == Planes::kNone ? 2 : kMostAxes)),
      padding(static_cast<Padding>(attributes.integer("same", 0, 2, 0))),
      rounds_up(attributes.flag("ceil_mode")) {
  read_pair(attributes, "kernel", axes, 1, 1, kernel);
  read_pair(attributes, "strides", axes, 1, 1, strides);
  read_pair(attributes, "dilations", axes, 1, 1, dilations);
  read_pair(attributes, "pads_before", axes, 0, 0, before);
  read_pair(attributes, "pads_after", axes, 0, 0, after);
  if (axes == kMostAxes) read_depth(attributes, planes == Planes::kInLines);
}

void Window::read_depth(Attributes& attributes, bool in_lines) {
  const auto first = [&](const char* name, Index least) {
    Index values[kMostAxes];
    read_axes(attributes, name, axes, least, least, values);
    return values[0];
  };
  depth = {first("kernel", 1),      first("strides", 1),    first("dilations", 1),
           first("pads_before", 0), first("pads_after", 0), in_lines};
  if (!in_lines || depth.kernel == 1) return;
  if (dilations[kHeight] > 1)
    attributes.report(fail("a 3-D convolution with groups takes no dilation along its height"));
  for (Index* pair : {kernel, strides, before, after}) {
    pair[kHeight] *= depth.kernel;
    if (pair[kHeight] > kMaxWindow)
      attributes.report(fail("the window is too large for a 3-D convolution with groups"));
  }
}

Status Window::place_depth(Index size, Placement& placed) const {
  const Index span = (depth.kernel - 1) * depth.dilation + 1;
  placed = {0, depth.before, depth.after};
  if (padding != Padding::kExplicit)
    pad_evenly(padding, max_of(0, (ceil_div(size, depth.stride) - 1) * depth.stride + span - size), 1, placed);
  const Index room = size + placed.before + placed.after - span;
  placed.count = room / depth.stride + 1;
  return room < 0 ? misfit(span, "depth", size, placed) : Status{};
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
  const int rank = axes == 1 ? 3 : 4;
  OCTAVO_TRY(call.expect_rank(0, rank, rank));
  const ImageShape image = ImageShape::of(call[0].shape);
  for (const int axis : {kHeight, kWidth}) {
    const Index size = image.size[axis], stride = strides[axis];
    if (size > kMaxSize) return fail("x has shape ", call[0].shape, ", with too many pixels");
    Placement& p = placed[axis] = {0, before[axis], after[axis]};
    if (padding != Padding::kExplicit) {
      const Index missing = max_of(0, extent(axis, ceil_div(size, stride)) - size);
      pad_evenly(padding, missing, axis == kHeight && depth.in_lines ? depth.kernel : 1, p);
    }
    const Index room = size + p.before + p.after - reach(axis);
    p.count = (rounds_up && room > 0 ? room + stride - 1 : room) / stride + 1;
    if (rounds_up && (p.count - 1) * stride >= size + p.before) --p.count;
    if (may_overhang ? p.count < 0 : room < 0)
      return misfit(reach(axis), axis == kHeight ? "height" : "width", size, p);
  }
  return {};
}

}  // namespace octavo
