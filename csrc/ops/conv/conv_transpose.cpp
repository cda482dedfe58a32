// ConvTranspose, as one ordinary convolution for each phase of the stride, whose results interleave. No zeros are put
// between the input's pixels, so none are multiplied.
//
// `kernel` is a phase's window. Output pixel o is phase (o + crop) % phases at position (o + crop) / phases.
#include "ops/conv/patches.h"
#include "ops/core/node_epilogue.h"
#include "ops/core/regions.h"
#include "ops/linear/int8_weights.h"

namespace octavo {
namespace {

class ConvTranspose {
 public:
  static constexpr const char* kName = "ConvTranspose";
  static constexpr const char* kInputs[] = {"x", "x_scale", "x_zero", OCTAVO_WEIGHT_NAMES, OCTAVO_OPERAND_NAMES};
  static constexpr Product kProduct = Product::kInt8Weights;
  enum Input : uint8_t { kX, kWeight = 3, kOperands = kWeight + Int8Weights::kInputCount };

  explicit ConvTranspose(Attributes& attributes) : epilogue_(read_epilogue(attributes)), filter_(attributes) {
    const Window& window = filter_.window;
    read_pair(attributes, "phases", window.axes, 1, 1, phases_);
    read_pair(attributes, "crop", window.axes, 0, 0, crop_);
    read_pair(attributes, "growth", window.axes, -kMaxWindow, 0, growth_);
    for (const int axis : {kHeight, kWidth}) {
      if (window.strides[axis] * window.dilations[axis] != 1)
        attributes.report(fail("this operator has 'phases', and no 'strides' or 'dilations'"));
    }
    if (checked_product({phases_[kHeight], phases_[kWidth], filter_.groups, filter_.group_panels()}) < 0)
      attributes.report(fail("attribute 'phases' is too large"));
  }

  Status run(Call& call) const {
    CodeImage image;
    Int8Weights weights;
    BoundEpilogue output;
    const int rank = filter_.window.axes + 2;
    OCTAVO_TRY(call.expect_rank(kX, rank, rank));
    OCTAVO_TRY(image.bind(call, filter_.channels));
    OCTAVO_TRY(weights.bind(call, kWeight, phases_[kHeight] * phases_[kWidth] * filter_.groups * filter_.group_panels(),
                            filter_.quads(), true));
    ImageShape result{image.shape().batch, {}, filter_.columns};
    Placement placed[2];
    for (const int axis : {kHeight, kWidth}) {
      const Index size = image.shape().size[axis];
      result.size[axis] = size <= kMaxSize ? size * phases_[axis] + growth_[axis] : 0;
      if (result.size[axis] < 1)
        return fail("an input of shape ", call[kX].shape, " leaves no output after the padding");
      placed[axis] = {(result.size[axis] - 1 + crop_[axis]) / phases_[axis] + 1, filter_.window.kernel[axis] - 1, 0};
    }
    OCTAVO_TRY(output.bind(call, epilogue_, kOperands, 0, result.as_rank(rank)));

    Patches patches(call, filter_, image, placed);
    if (result.batch == 0 || !image.find_grids(call) || !patches.prepare(weights.has_zeros())) return {};
    weights.screen(call);

    // A task is a rectangle of positions, for some columns of one phase and group.
    const Index lines = placed[kHeight].count, width = placed[kWidth].count, columns = filter_.group_columns();
    const Index filters = phases_[kHeight] * phases_[kWidth] * filter_.groups;
    const RegionSize region = choose_regions(
        call, {lines * width, columns, filter_.quads() * kQuad, result.batch * filters, /*is_int8=*/true});
    const Index band = max_of(1, region.rows / width), down = ceil_div(lines, band),
                along = ceil_div(width, region.rows);
    const Index in_group = ceil_div(columns, region.columns), across = filters * in_group;
    call.for_tasks(result.batch * down * along * across, [&](Index task) {
      const Index filter = task % across / in_group, column = task % in_group * region.columns, area = task / across;
      const Index group = filter % filter_.groups, phase = filter / filter_.groups, sample = area / along / down;
      const Span ys = span(kHeight, phase / phases_[kWidth], area / along % down * band, band, result);
      const Span xs = span(kWidth, phase % phases_[kWidth], area % along * region.rows, region.rows, result);
      Index offsets[kMostRegionRows];
      for (Index i = 0; i < ys.count && xs.count > 0; ++i) {
        const Int8Product left =
            patches.rows((sample * lines + ys.position + i) * width + xs.position, xs.count, group, offsets);
        const Index pixel =
            (sample * result.size[kHeight] + ys.pixel + i * phases_[kHeight]) * result.size[kWidth] + xs.pixel;
        call.kernels.int8_gemm(weights.times(left, filter * filter_.group_panels() * kPanel + column),
                               output.spaced(pixel, group * columns + column, phases_[kWidth]), xs.count,
                               min_of(region.columns, columns - column));
      }
    });
    return {};
  }

 private:
  struct Span {
    Index position, pixel, count;
  };

  // Those of `count` positions from `first` on whose pixels in this phase lie inside the result.
  [[nodiscard]] Span span(int axis, Index phase, Index first, Index count, const ImageShape& result) const {
    const Index shift = crop_[axis] - phase, phases = phases_[axis];
    const Index begin = max_of(first, ceil_div(max_of(0, shift), phases));
    const Index end = min_of(first + count, ceil_div(max_of(0, result.size[axis] + shift), phases));
    return {begin, begin * phases - shift, end - begin};
  }

  NodeEpilogue epilogue_;
  Filter filter_;
  Index phases_[2], crop_[2], growth_[2];
};

}  // namespace

extern constinit const OperatorDefinition kConvTranspose = define_operator<ConvTranspose>();

}  // namespace octavo
