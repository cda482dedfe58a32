// DepthwiseConv: one filter for each channel.
//
// Each task pads the band that it needs, which then lies in its cache. A stride across is taken out in the same copy,
// by sorting a line's pixels into phases, so that every tap reads a flat run.
#include "ops/conv/code_image.h"
#include "ops/conv/volume.h"
#include "ops/core/node_epilogue.h"
#include "ops/linear/int8_weights.h"
#include "ops/quantize/code_matrix.h"

namespace octavo {
namespace {

class DepthwiseConv {
 public:
  static constexpr const char* kName = "DepthwiseConv";
  static constexpr const char* kInputs[] = {"x", "x_scale", "x_zero", OCTAVO_WEIGHT_NAMES, OCTAVO_OPERAND_NAMES};
  static constexpr Product kProduct = Product::kInt8Weights;
  enum Input : uint8_t { kX, kWeight = 3, kScales, kSums, kZeros, kBias, kOperands };

  explicit DepthwiseConv(Attributes& attributes)
      : epilogue_(read_epilogue(attributes)),
        window_(attributes, Window::Planes::kInLines),
        channels_(attributes.integer("channels", 1, kMaxSize / 2)) {
    if (window_.rounds_up) attributes.report(fail("a convolution has no attribute 'ceil_mode'"));
  }

  Status run(Call& call) const {
    Placement placed[2];
    CodeImage image;
    BoundEpilogue output;
    const Index taps = window_.kernel[kHeight] * window_.kernel[kWidth], wrapped = channels_ + kChannelWrap;
    Volume volume;
    OCTAVO_TRY(volume.flatten(call, window_, channels_, call[2]));
    OCTAVO_TRY(window_.place(call, placed));
    OCTAVO_TRY(image.bind(call, channels_, true));
    OCTAVO_TRY(call.expect(kWeight, Type::kInt8, {ceil_div(taps, kQuad), wrapped, kQuad}));
    OCTAVO_TRY(Int8Weights::check_columns(call, kWeight, wrapped, true));
    const ImageShape result{image.shape().batch, {placed[kHeight].count, placed[kWidth].count}, channels_};
    OCTAVO_TRY(output.bind_runs(call, epilogue_, kOperands, volume.shape_of(result), result.size[kWidth]));
    Window window = window_;
    if (result.batch == 0 || !image.find_grids(call) || !image.gather(call, window, placed)) return {};

    const bool slides = window.kernel[kHeight] == 3 && taps == 9 && window.dilations[kHeight] == 1;
    DepthwiseProduct product{};
    product.taps = taps;
    product.channels = channels_;
    product.vertical_stride = slides ? static_cast<int>(window.strides[kHeight]) : 0;
    product.weights = call[kWeight].as<int8_t>();
    product.channel_scales = call[kScales].as<float>();
    product.channel_sums = product.weight_sums = call[kSums].as<int32_t>();
    product.channel_zeros = call[kZeros].as<int32_t>();
    product.bias = call[kBias].as<float>();
    Lease sum_scratch;
    if (image.channel_zeros()) {
      // Each channel's zero point goes into its sum, and the kernel's one zero point is then 1.
      auto* sums = sum_scratch.take<int32_t>(call, wrapped);
      if (!sums) return {};
      for (Index c = 0; c < wrapped; ++c)
        sums[c] = static_cast<int32_t>(int64_t{product.channel_sums[c]} *
                                       unsigned_zero(call, 2, call[kX].type, c % channels_));
      product.channel_sums = sums;
    }

    const Index height = result.size[kHeight], width = result.size[kWidth];
    const Bands bands = choose_bands(call, window, result, slides);
    const Index lines = bands.lines, down = ceil_div(height, lines), pixels = bands.pixels,
                across = ceil_div(width, pixels);
    call.for_tasks(result.batch * down * across, [&](Index task) {
      const Index sample = task / across / down, y = task / across % down * lines, x = task % across * pixels;
      const Rectangle band{sample, y, min_of(lines, height - y), x, min_of(pixels, width - x)};
      run_band(call, image, window, placed, band, product, output.spaced((sample * height + y) * width + x, 0, width));
    });
    return {};
  }

 private:
  struct Bands {
    Index lines, pixels;
  };

  // Adjacent bands both copy the lines between them, so a band is tall enough to make those a small part.
  [[nodiscard]] Bands choose_bands(const Call& call, const Window& window, const ImageShape& result,
                                   bool slides) const {
    constexpr Index kBandBytes = Index{64} * 1024, kLineBytes = Index{16} * 1024, kLeastSide = 3;
    const Index height = result.size[kHeight], width = result.size[kWidth], threads = call.host.threads();
    const Index across = ceil_div(width, max_of(4 * window.reach(kWidth), kLineBytes / channels_));
    const Index pixels = ceil_div(width, across);
    const Index pixel_work = channels_ * ceil_div(window.kernel[kHeight] * window.kernel[kWidth], 9);
    // A sliding window starts again in each band, so it takes taller ones. Threads share even a small image.
    const Index tallest = max_of(slides && window.strides[kHeight] == 1 ? 16 : 0, kBandBytes / (pixels * channels_));
    const Index worthwhile = max_of(kLeastSide, rows_per_task(pixels * pixel_work) / 2);
    const Index shared = max_of(ceil_div(height * result.batch * across, threads), worthwhile);
    const Index most = min_of(max_of(2 * window.reach(kHeight), tallest), shared);
    const Index lines = round_up(max_of(call.even_grain(height, most), min_of(most, kLeastSide)), slides ? 1 : 2);
    const Index idle = threads / (result.batch * ceil_div(height, lines) * across);
    const Index narrowest = max_of(kLeastSide, rows_per_task(lines * pixel_work * kFinerCut));
    return {lines, ceil_div(pixels, max_of(1, min_of(idle, ceil_div(pixels, narrowest))))};
  }

  void run_band(Call& call, const CodeImage& image, const Window& w, const Placement (&placed)[2],
                const Rectangle& band, DepthwiseProduct product, const Epilogue& epilogue) const {
    const Rectangle input{band.sample, band.top * w.strides[kHeight] - placed[kHeight].before,
                          w.extent(kHeight, band.lines), band.left * w.strides[kWidth] - placed[kWidth].before,
                          w.extent(kWidth, band.width)};
    const Index phases = w.strides[kWidth], slots = ceil_div(input.width, phases);
    Lease code_scratch, offset_scratch;
    auto* codes =
        code_scratch.take<uint8_t>(call, checked_product({input.lines, phases, slots, channels_}, kChannelWrap));
    auto* offsets = offset_scratch.take<Index>(call, round_up(product.taps, kQuad));
    if (!codes || !offsets) return;
    image.copy(call, input, phases, codes);
    for (Index i = 0; i < round_up(product.taps, kQuad); ++i) {
      const Index tap = min_of(i, product.taps - 1), y = tap / w.kernel[kWidth] * w.dilations[kHeight],
                  x = tap % w.kernel[kWidth] * w.dilations[kWidth];
      offsets[i] = ((y * phases + x % phases) * slots + x / phases) * channels_;
    }
    product.codes = codes;
    product.stride = w.strides[kHeight] * phases * slots * channels_;
    product.tap_offsets = offsets;
    product.scale = image.grid(band.sample).scale;
    product.zero = image.channel_zeros() ? 1 : image.grid(band.sample).zero;
    call.kernels.depthwise(product, epilogue, band.lines, band.width * channels_);
  }

  NodeEpilogue epilogue_;
  Window window_;
  Index channels_;
};

}  // namespace

extern constinit const OperatorDefinition kDepthwiseConv = define_operator<DepthwiseConv>();

}  // namespace octavo
