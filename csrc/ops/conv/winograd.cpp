#include "ops/conv/winograd.h"

namespace octavo {
namespace {

constexpr int kResults = 4, kTaps = 3, kPoints = 6;  // Along one axis of a square.
constexpr Index kMostSquares = 96;                   // In one call of the kernel.

bool suits(const Filter& filter, const KernelTable& kernels, int lines) {
  const Window& window = filter.window;
  const auto can_transform = [&](int axis) { return window.strides[axis] == 1 && window.kernel[axis] > 1; };
  return kernels.winograd.convolve && filter.groups == 1 && can_transform(kWidth) &&
         (lines == 1 || can_transform(kHeight));
}

WinogradLayer layer_of(const Filter& filter, int lines) {
  const Window& window = filter.window;
  return {lines, ceil_div(window.kernel[kHeight], lines == 1 ? 1 : kTaps), ceil_div(window.kernel[kWidth], kTaps),
          filter.channels};
}

Index points_of(const WinogradLayer& layer) { return layer.lines == 1 ? kPoints : kPoints * kPoints; }

// The pairs of transformed weights in `panels` panels, or -1 if they are absurdly many.
Index pairs_in(const WinogradLayer& layer, Index panels) {
  return checked_product(
      {panels, kPanel, points_of(layer), layer.segments_down, layer.segments_across, ceil_div(layer.channels, 2)});
}

// Winograd's time over the direct way's, for `squares` squares that hold `pixels` results.
double relative_time(const Filter& filter, const WinogradKernels& kernels, int lines, double squares, double pixels) {
  const WinogradLayer layer = layer_of(filter, lines);
  const WinogradCosts& costs = kernels.costs;
  const auto padded = [](Index size, Index unit) { return static_cast<double>(round_up(size, unit)); };
  const auto segments = static_cast<double>(layer.segments_down * layer.segments_across);
  const double columns = padded(filter.columns, kPanel), weights = segments * padded(filter.channels, 2) * columns;
  const double for_a_square = weights * costs.product + columns * costs.output +
                              segments * padded(filter.channels, kernels.register_channels) * costs.input;
  const auto points = static_cast<double>(points_of(layer));
  const double depth = static_cast<double>(filter.segments()) * padded(filter.depth(), kQuad);
  // In a whole network the weights come from a far cache or from memory. Prefetching hides most of that behind the
  // arithmetic, if there is enough of it.
  const auto with_fetching = [&](double arithmetic, double bytes) {
    constexpr double kUnhidden = 0.25;
    const double fetching = bytes * costs.weight_byte;
    return arithmetic > (1 - kUnhidden) * fetching ? arithmetic + kUnhidden * fetching : fetching;
  };
  constexpr double kRunOverhead = 32;  // Starting to scan a run of a patch takes as long as scanning this many codes.
  const double scanned = depth + kRunOverhead * static_cast<double>(filter.segments());
  const double for_a_pixel = depth * padded(filter.columns, kPanel / 2) + scanned * costs.direct_input;
  return with_fetching(points * squares * for_a_square, points * weights * sizeof(int16_t)) /
         with_fetching(pixels * for_a_pixel, depth * columns);
}

// A smaller gain is within the model's error, and not worth the memory.
constexpr double kMostRelativeTime = 0.9;

}  // namespace

Index Winograd::most_prepared_bytes(const Filter& filter, const KernelTable& kernels) {
  constexpr double kManySquares = 1e6;
  for (const int lines : {kResults, 1}) {
    if (suits(filter, kernels, lines) && relative_time(filter, kernels.winograd, lines, kManySquares,
                                                       kManySquares * lines * kResults) < kMostRelativeTime)
      return max_of(
          0, checked_product({max_of(0, pairs_in(layer_of(filter, lines), filter.group_panels())), sizeof(int32_t)}));
  }
  return 0;
}

Index Winograd::Axis::squares() const {
  const Index span = results * dilation;
  return size / span * dilation + min_of(dilation, size % span);
}

Winograd::Axis Winograd::axis(int which, int lines) const {
  if (which == kHeight && lines == 1) return {result_.size[kHeight], 1, 1};
  return {result_.size[which], kResults, filter_.window.dilations[which]};
}

Index Winograd::squares_per_grid(int lines) const {
  return result_.batch / grids_ * axis(kHeight, lines).squares() * axis(kWidth, lines).squares();
}

bool Winograd::choose(const Int8Weights& weights) {
  const auto time = [&](int lines) {
    if (!suits(filter_, call_.kernels, lines)) return kMostRelativeTime;
    const Index pixels = result_.batch / grids_ * result_.pixels();
    return relative_time(filter_, call_.kernels.winograd, lines, static_cast<double>(squares_per_grid(lines)),
                         static_cast<double>(pixels));
  };
  const double in_squares = time(kResults), in_lines = time(1);
  if (in_squares < kMostRelativeTime && in_squares <= in_lines && prepare(kResults, weights)) return true;
  return in_lines < kMostRelativeTime && prepare(1, weights);
}

bool Winograd::prepare(int lines, const Int8Weights& weights) {
  layer_ = layer_of(filter_, lines);
  const Index height = filter_.window.kernel[kHeight], width = filter_.window.kernel[kWidth],
              run = round_up(filter_.depth(), kQuad);
  const PackedWindow window{.weights = call_[weights.input()].as<int8_t>(),
                            .panels = filter_.group_panels(),
                            .quads = filter_.quads(),
                            .height = height,
                            .width = width,
                            .line_depth = filter_.joins_taps ? run : width * run,
                            .tap_depth = filter_.joins_taps ? filter_.channels : run};
  const PreparedKind kind = lines == 1 ? PreparedKind::kWinogradLines : PreparedKind::kWinogradSquares;
  weights_ = call_.prepare<int32_t>(kind, weights.input(), pairs_in(layer_, window.panels), [&](int32_t* transformed) {
    return call_.kernels.winograd.transform_weights(layer_, window, transformed);
  });
  return weights_ != nullptr;
}

Index Winograd::overhang_bytes() const {
  // A square can have three results too many along an axis, and a segment two taps too many.
  constexpr Index kMostTaps = kResults - 1 + kTaps - 1, kRegisterBytes = 64;
  const Window& window = filter_.window;
  const Index lines = layer_.lines == 1 ? 0 : window.dilations[kHeight];
  const Index pixels = checked_product({lines, window.extent(kWidth, result_.size[kWidth])}, window.dilations[kWidth]);
  return pixels < 0 ? -1 : checked_product({kMostTaps, pixels, filter_.channels}, kRegisterBytes);
}

Winograd::Cut Winograd::cut() const {
  constexpr Index kTaskWork = Index{1} << 20, kPairsInL2 = Index{80} * 1024, kLeastColumns = 32;
  const WinogradKernels& kernels = call_.kernels.winograd;
  const Index pairs = pairs_in(layer_, filter_.group_panels());
  const Index tiles = ceil_div(squares_per_grid(layer_.lines), kernels.tile_squares);
  // With few squares at a time, the transformed codes and sums stay in the cache. More are needed to pay for fetching
  // large weights.
  const Index wanted = (pairs <= kPairsInL2 ? kMostSquares / 8 : kMostSquares / 4) * (layer_.lines == 1 ? 4 : 1);
  const Index at_a_time = ceil_div(wanted, kernels.tile_squares),
              tile_work = 2 * min_of(pairs, kTaskWork) * kernels.tile_squares;
  const Index work_in_tasks = tiles / ceil_div(kTaskWork, tile_work);
  const Index tasks = work_in_tasks > 1 ? call_.wanted_tasks() : 1;
  Index down = max_of(1, min_of(ceil_div(tiles, at_a_time), work_in_tasks));
  if (tiles >= 2 * tasks) down = round_up(down, tasks);
  // The columns are cut only if the tasks are still too few, since each part transforms the same codes again.
  const Index columns = max_of(kLeastColumns, ceil_div(filter_.columns, ceil_div(tasks, grids_ * down)));
  return {down, round_up(columns, kernels.tile_columns), at_a_time * kernels.tile_squares};
}

void Winograd::locate(const ImageShape& padded, Index first, Index count, Square* squares) const {
  const Axis down = axis(kHeight, layer_.lines), across = axis(kWidth, layer_.lines);
  const Index height = down.squares(), width = across.squares();
  for (Index line = first / width, column = first % width; count > 0; ++line, column = 0) {
    const Index sample = line / height, y = down.start(line % height);
    const Index pixel = (sample * padded.size[kHeight] + y * filter_.window.strides[kHeight]) * padded.size[kWidth];
    const Index row = (sample * result_.size[kHeight] + y) * result_.size[kWidth];
    const int lines = down.inside(y);
    for (; column < width && count > 0; ++column, --count) {
      const Index x = across.start(column);
      *squares++ = {(pixel + x) * padded.channels, row + x, lines, across.inside(x)};
    }
  }
}

void Winograd::run(const Patches& patches, const Int8Weights& weights, const BoundEpilogue& output) const {
  const WinogradKernels& kernels = call_.kernels.winograd;
  const Window& window = filter_.window;
  const ImageShape padded = patches.shape();
  const Cut tasks = cut();
  const Index total = squares_per_grid(layer_.lines), panel_pairs = pairs_in(layer_, 1);
  const Index tiles = ceil_div(total, kernels.tile_squares), across = ceil_div(filter_.columns, tasks.columns);
  const auto first_square = [&](Index nth) {
    return min_of(total, static_cast<Index>(int64_t{nth} * tiles / tasks.down) * kernels.tile_squares);
  };
  call_.for_tasks(grids_ * tasks.down * across, [&](Index task) {
    const Index grid = task / across / tasks.down, nth = task / across % tasks.down,
                column = task % across * tasks.columns;
    Lease scratch;
    const WinogradProduct product{.layer = layer_,
                                  .codes = patches.codes(),
                                  .line_stride = window.dilations[kHeight] * padded.size[kWidth] * padded.channels,
                                  .pixel_stride = window.dilations[kWidth] * padded.channels,
                                  .line_rows = window.dilations[kHeight] * result_.size[kWidth],
                                  .pixel_rows = window.dilations[kWidth],
                                  .weights = weights_ + column / kPanel * panel_pairs,
                                  .weights_end = weights_ + filter_.group_panels() * panel_pairs,
                                  .scratch = scratch.take<char>(call_, kernels.scratch_bytes(layer_, tasks.squares))};
    if (!product.scratch) return;
    const Int8Product terms = weights.times(patches.terms(grid), column);
    const Epilogue epilogue = output.at(0, column);
    for (Index first = first_square(nth), end = first_square(nth + 1); first < end; first += tasks.squares) {
      Square squares[kMostSquares];
      const Index count = min_of(tasks.squares, end - first);
      locate(padded, grid * total + first, count, squares);
      kernels.convolve(product, terms, epilogue, squares, count, min_of(tasks.columns, filter_.columns - column));
    }
  });
}

}  // namespace octavo
