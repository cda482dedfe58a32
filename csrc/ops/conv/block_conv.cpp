// BlockConv: a convolution of floats with channels last, for models that quantize only their weights. Each pixel's
// channels are quantized block by block, and each tap of the weights is padded to whole blocks.
#include "ops/conv/patches.h"
#include "ops/conv/sparse_window.h"
#include "ops/conv/volume.h"
#include "ops/core/node_epilogue.h"
#include "ops/core/regions.h"
#include "ops/linear/blocks.h"

namespace octavo {
namespace {

class BlockConv {
 public:
  static constexpr const char* kName = "BlockConv";
  static constexpr const char* kInputs[] = {"x", OCTAVO_BLOCK_WEIGHT_NAMES, OCTAVO_OPERAND_NAMES};
  static constexpr Product kProduct = Product::kBlockWeights;

  explicit BlockConv(Attributes& attributes)
      : epilogue_(read_epilogue(attributes)), filter_(attributes, /*takes_volumes=*/true), format_(attributes) {
    if (filter_.groups != 1) attributes.report(fail("this operator has no groups"));
  }

  Status run(Call& call) const {
    Window window = filter_.window;
    const Index taps = window.kernel[kHeight] * window.kernel[kWidth],
                channels = round_up(filter_.channels, format_.activation_block());
    Placement placed[2];
    BoundEpilogue output;
    OCTAVO_TRY(call.expect(0, Type::kFloat));
    Volume volume;
    OCTAVO_TRY(volume.flatten(call, window, filter_.channels, {}));
    OCTAVO_TRY(window.place(call, placed));
    const ImageShape image = ImageShape::of(call[0].shape);
    if (image.channels != filter_.channels)
      return fail("x has ", image.channels, " channels, but the weights take ", filter_.channels);
    OCTAVO_TRY(format_.check(call, filter_.group_panels(), taps * channels));
    const ImageShape result{image.batch, {placed[kHeight].count, placed[kWidth].count}, filter_.columns};
    OCTAVO_TRY(output.bind(call, epilogue_, BlockFormat::kFirstOperand, 0, volume.shape_of(result)));
    Lease gathered;
    if (image.batch == 0 || !gather_if_sparse(call, {}, window, placed, gathered)) return {};

    const ImageShape padded{image.batch,
                            {window.extent(kHeight, result.size[kHeight]), window.extent(kWidth, result.size[kWidth])},
                            channels};
    const Index rows = result.batch * result.pixels();
    BlockCodes codes;
    Lease scratch;
    auto* tap_offsets = scratch.take<Index>(call, taps);
    if (!tap_offsets ||
        !codes.reserve(call, checked_product({padded.batch, padded.size[kHeight], padded.size[kWidth], channels}), rows,
                       format_))
      return {};
    for (Index i = 0; i < taps; ++i) {
      tap_offsets[i] = (i / window.kernel[kWidth] * window.dilations[kHeight] * padded.size[kWidth] +
                        i % window.kernel[kWidth] * window.dilations[kWidth]) *
                       channels;
    }
    quantize(call, ImageShape::of(call[0].shape), padded, placed, codes);

    const RegionSize region = choose_regions(call, {rows, filter_.columns, taps * channels});
    const Index across = ceil_div(filter_.columns, region.columns);
    call.for_tasks(ceil_div(rows, region.rows) * across, [&](Index task) {
      const Index row = task / across * region.rows, height = min_of(region.rows, rows - row),
                  column = task % across * region.columns;
      Index offsets[kMostRegionRows];
      window.locate(placed, padded, row, height, offsets);
      codes.multiply(call, {nullptr, 0, offsets, tap_offsets, taps, channels}, 0,
                     format_.weights(call, taps * channels, column), BlockFormat::bias(call, column),
                     output.at(row, column), height, min_of(region.columns, filter_.columns - column));
    });
    return {};
  }

 private:
  static void quantize(Call& call, const ImageShape& image, const ImageShape& padded, const Placement (&placed)[2],
                       const BlockCodes& codes) {
    const Index height = padded.size[kHeight], width = padded.size[kWidth], channels = padded.channels;
    const Index first = min_of(width, placed[kWidth].before), end = min_of(width, first + image.size[kWidth]);
    const Index together = channels == image.channels ? max_of(1, end - first) : 1;
    call.for_rows(padded.batch * height, rows_per_task(width * channels), [&](Index first_line, Index lines) {
      for (Index line = first_line; line < first_line + lines; ++line) {
        const Index y = line % height - placed[kHeight].before, start = line * width * channels;
        const bool inside = y >= 0 && y < image.size[kHeight];
        codes.fill_with_zeros((inside ? first : width) * channels, start);
        if (!inside) continue;
        codes.fill_with_zeros((width - end) * channels, start + end * channels);
        const float* pixels =
            call[0].as<float>() + (line / height * image.size[kHeight] + y) * image.size[kWidth] * image.channels;
        for (Index x = first; x < end; x += together)
          codes.quantize(call, pixels + (x - first) * image.channels, together * image.channels, start + x * channels);
      }
    });
  }

  NodeEpilogue epilogue_;
  Filter filter_;
  BlockFormat format_;
};

}  // namespace

extern constinit const OperatorDefinition kBlockConv = define_operator<BlockConv>();

}  // namespace octavo
