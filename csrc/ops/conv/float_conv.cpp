// FloatConv: a convolution of floats with channels last, for the layers of a quantized network that stay in float.
// It exists so that the network keeps one layout, and so that these layers have epilogues too.
//
// No padding is written out. The pixels of a line are taken in runs whose windows have the same taps inside the image.
#include "ops/conv/patches.h"
#include "ops/core/node_epilogue.h"
#include "ops/core/regions.h"

namespace octavo {
namespace {

// Adjacent results of one line.
struct PixelRun {
  Index row, count;
  Index first[2], taps[2];  // Down and across: the first tap inside the image, and how many are.
  const float* x;           // Under the first of those taps, for the first result.
};

class SlidingRuns {
 public:
  SlidingRuns(const Window& window, const Placement (&placed)[2], const Tensor& x)
      : window_(window), placed_(placed), image_(ImageShape::of(x.shape)), x_(x.as<float>()) {}

  [[nodiscard]] Index pixel_stride() const { return window_.strides[kWidth] * image_.channels; }
  [[nodiscard]] Index tap_stride() const { return window_.dilations[kWidth] * image_.channels; }
  [[nodiscard]] Index line_stride() const { return window_.dilations[kHeight] * image_.size[kWidth] * image_.channels; }

  // The longest run that starts at this row of the result, and has at most `most` rows.
  [[nodiscard]] PixelRun at(Index row, Index most) const {
    const Index width = placed_[kWidth].count, line = row / width;
    const Index position[] = {line % placed_[kHeight].count, row % width};
    PixelRun run{row, 1, {}, {}, x_};
    Index start[2];
    for (const int axis : {kHeight, kWidth}) {
      const Index corner = position[axis] * window_.strides[axis] - placed_[axis].before, gap = window_.dilations[axis];
      const Index end = min_of(window_.kernel[axis], ceil_div(max_of(0, image_.size[axis] - corner), gap));
      run.first[axis] = min_of(end, ceil_div(max_of(0, -corner), gap));
      run.taps[axis] = end - run.first[axis];
      start[axis] = corner + run.first[axis] * gap;
    }
    if (run.taps[kHeight] == 0 || run.taps[kWidth] == 0) return {row, 1, {}, {}, x_};
    const Index sample = line / placed_[kHeight].count;
    run.x += ((sample * image_.size[kHeight] + start[kHeight]) * image_.size[kWidth] + start[kWidth]) * image_.channels;
    if (run.taps[kWidth] == window_.kernel[kWidth]) {
      const Index inside = (image_.size[kWidth] - start[kWidth] - window_.reach(kWidth)) / window_.strides[kWidth] + 1;
      run.count = min_of(most, min_of(inside, width - position[kWidth]));
    }
    return run;
  }

 private:
  const Window& window_;
  const Placement (&placed_)[2];
  ImageShape image_;
  const float* x_;
};

class FloatConv {
 public:
  static constexpr const char* kName = "FloatConv";
  static constexpr const char* kInputs[] = {"x", "weight", "bias", OCTAVO_OPERAND_NAMES};
  static constexpr Product kProduct = Product::kFloats;
  enum Input : uint8_t { kX, kWeight, kBias, kOperands };

  explicit FloatConv(Attributes& attributes)
      : epilogue_(read_epilogue(attributes)),
        filter_(attributes),
        is_depthwise_(filter_.channels == filter_.groups && filter_.columns == filter_.groups),
        depth_(checked_product(
            {filter_.window.kernel[kHeight], filter_.window.kernel[kWidth], filter_.channels / filter_.groups})) {}

  Status run(Call& call) const {
    Placement placed[2];
    BoundEpilogue output;
    OCTAVO_TRY(call.expect(kX, Type::kFloat));
    OCTAVO_TRY(filter_.window.place(call, placed));
    const ImageShape image = ImageShape::of(call[kX].shape);
    if (image.channels != filter_.channels)
      return fail("x has ", image.channels, " channels, but the weights take ", filter_.channels);
    const Index panels = is_depthwise_ ? ceil_div(filter_.columns, kPanel) : filter_.groups * filter_.group_panels();
    OCTAVO_TRY(call.expect(kWeight, Type::kFloat, {panels, depth_, kPanel}));
    OCTAVO_TRY(call.allow(kBias, Type::kFloat, {panels * kPanel}));
    const ImageShape result{image.batch, {placed[kHeight].count, placed[kWidth].count}, filter_.columns};
    const Shape shape = result.as_rank(call[kX].shape.rank);
    OCTAVO_TRY(is_depthwise_ ? output.bind_runs(call, epilogue_, kOperands, shape, 1)
                             : output.bind(call, epilogue_, kOperands, 0, shape));
    if (shape.size() == 0) return {};
    const SlidingRuns runs(filter_.window, placed, call[kX]);
    if (is_depthwise_) {
      run_depthwise(call, runs, output, result);
    } else {
      const bool is_pointwise = depth_ == image.channels / filter_.groups && runs.pixel_stride() == image.channels &&
                                filter_.window.strides[kHeight] == 1 && result.pixels() == image.pixels();
      run_dense(call, is_pointwise ? nullptr : &runs, output, shape.rows());
    }
    return {};
  }

 private:
  void run_depthwise(Call& call, const SlidingRuns& runs, const BoundEpilogue& output, const ImageShape& result) const {
    const Index across = filter_.window.kernel[kWidth], width = result.size[kWidth];
    // Whole lines, unless one is more than a task.
    const Index grain = rows_per_task(filter_.columns * ceil_div(depth_, 8)), unit = width > 4 * grain ? 1 : width;
    call.for_rows(result.batch * result.pixels() / unit, ceil_div(grain, unit), [&](Index first, Index count) {
      for (Index row = first * unit, end = row + count * unit; row < end;) {
        const PixelRun run = runs.at(row, end - row);
        const float* weights = call[kWeight].as<float>() + (run.first[kHeight] * across + run.first[kWidth]) * kPanel;
        call.kernels.float_depthwise(
            {run.x, runs.pixel_stride(), runs.line_stride(), runs.tap_stride(), run.taps[kHeight], run.taps[kWidth],
             weights, across, depth_ * kPanel, call[kBias].as<float>()},
            output.at(row, 0), run.count, filter_.columns);
        row += run.count;
      }
    });
  }

  // Without `runs`, each pixel is its own patch, and is read in place.
  void run_dense(Call& call, const SlidingRuns* runs, const BoundEpilogue& output, Index rows) const {
    const Index columns = filter_.group_columns();
    ProductSize size{rows, columns, depth_ * size_of(Type::kFloat), filter_.groups};
    size.by_rows = depth_ <= kShallowDepth;
    const RegionSize region = runs ? choose_gathered_regions(call, size) : choose_regions(call, size);
    const Index in_group = ceil_div(columns, region.columns), across = filter_.groups * in_group;
    const auto* weights = call[kWeight].as<float>();
    call.for_tasks(ceil_div(rows, region.rows) * across, [&](Index task) {
      const Index row = task / across * region.rows, height = min_of(region.rows, rows - row);
      const Index group = task % across / in_group, column = task % in_group * region.columns;
      const Index channel = group * (filter_.channels / filter_.groups);
      const Index packed = group * filter_.group_panels() * kPanel + column;
      Lease scratch;
      float* patches = runs ? scratch.take<float>(call, checked_product({height, depth_})) : nullptr;
      if (runs && !patches) return;
      for (Index done = 0; runs && done < height;) {
        const PixelRun run = runs->at(row + done, height - done);
        gather(call, *runs, run, channel, patches + done * depth_);
        done += run.count;
      }
      const FloatProduct product{.left = runs ? patches : call[kX].as<float>() + row * filter_.channels + channel,
                                 .left_stride = runs ? depth_ : filter_.channels,
                                 .right = weights + packed * depth_,
                                 .right_stride = kPanel,
                                 .panel_stride = depth_ * kPanel,
                                 .depth = depth_,
                                 .bias = call[kBias] ? call[kBias].as<float>() + packed : nullptr,
                                 .right_end = weights + call[kWeight].shape.size()};
      call.kernels.float_gemm(product, output.at(row, group * columns + column), height,
                              min_of(region.columns, columns - column));
    });
  }

  // Copies a run's patches, for the group that starts at `channel`.
  void gather(const Call& call, const SlidingRuns& runs, const PixelRun& run, Index channel, float* patches) const {
    constexpr Index kItem = sizeof(float);
    const Index width = filter_.channels / filter_.groups, together = filter_.joins_taps ? run.taps[kWidth] : 1;
    if (run.taps[kHeight] * run.taps[kWidth] * width < depth_) __builtin_memset(patches, 0, run.count * depth_ * kItem);
    for (Index line = 0; line < run.taps[kHeight]; ++line) {
      for (Index tap = 0; tap < run.taps[kWidth]; tap += together) {
        const float* from = run.x + line * runs.line_stride() + tap * runs.tap_stride() + channel;
        float* to =
            patches + ((run.first[kHeight] + line) * filter_.window.kernel[kWidth] + run.first[kWidth] + tap) * width;
        call.kernels.copy_codes(reinterpret_cast<const uint8_t*>(from), runs.pixel_stride() * kItem, run.count,
                                together * width * kItem, 0, reinterpret_cast<uint8_t*>(to), depth_ * kItem);
      }
    }
  }

  NodeEpilogue epilogue_;
  Filter filter_;
  bool is_depthwise_;
  Index depth_;
};

}  // namespace

extern constinit const OperatorDefinition kFloatConv = define_operator<FloatConv>();

}  // namespace octavo
