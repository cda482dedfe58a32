// MaxPool and AveragePool with channels last.
#include "ops/image/resampler.h"

namespace octavo {
namespace {

// The taps of a window that fall inside the image, and what to divide their sum by.
class WindowTaps {
 public:
  explicit WindowTaps(Attributes& attributes)
      : window_(attributes),
        global_(attributes.flag("global")),
        counts_padding_(attributes.flag("count_include_pad")),
        counts_overhang_(attributes.flag("counts_overhang")) {}

  Status place(const Call& call, Placement (&placed)[2]) const {
    placed[kHeight] = placed[kWidth] = {1, 0, 0};
    if (global_) return {};
    OCTAVO_TRY(window_.place_pool(call, placed));
    const ImageShape image = ImageShape::of(call[0].shape);
    if (image.batch == 0 || placed[kHeight].count == 0 || placed[kWidth].count == 0) return {};
    for (const int axis : {kHeight, kWidth}) {
      // Dilated taps can straddle a small image at any position. Others can only miss it at the ends.
      const Index last = placed[axis].count - 1,
                  skip = window_.dilations[axis] > image.size[axis] ? 1 : max_of(last, 1);
      for (Index position = 0; position <= last; position += skip) {
        if (at(image, placed, axis, position).count < 1) return fail("a window lies wholly in the padding");
      }
    }
    return {};
  }

  [[nodiscard]] Taps at(const ImageShape& image, const Placement (&placed)[2], int axis, Index position) const {
    const Index size = image.size[axis];
    if (global_) return {0, 1, size, 1 / static_cast<float>(size), 1 / static_cast<float>(size)};
    const Index dilation = window_.dilations[axis], start = position * window_.strides[axis] - placed[axis].before;
    const auto taps_before = [&](Index end) {
      return min_of(window_.kernel[axis], ceil_div(max_of(0, end - start), dilation));
    };
    const Index skipped = taps_before(0), count = taps_before(size) - skipped;
    const Index counted = counts_overhang_  ? window_.kernel[axis]
                          : counts_padding_ ? taps_before(size + placed[axis].after)
                                            : count;
    const float weight = 1 / static_cast<float>(max_of(1, counted));
    return {start + skipped * dilation, dilation, count, weight, weight};
  }

 private:
  Window window_;
  bool global_, counts_padding_, counts_overhang_;
};

class MaxPool {
 public:
  static constexpr const char* kName = "MaxPool";
  static constexpr const char* kInputs[] = {"x"};

  explicit MaxPool(Attributes& attributes) : taps_(attributes) {}

  Status run(Call& call) const {
    Placement placed[2];
    uint8_t* out = nullptr;
    OCTAVO_TRY(Resampler::check(call, false));
    OCTAVO_TRY(taps_.place(call, placed));
    Resampler resampler(call, placed[kHeight].count, placed[kWidth].count);
    OCTAVO_TRY(call.output(0, call[0].type, resampler.shape(), out));
    const ImageShape image = ImageShape::of(call[0].shape);
    if (image.pixels() == 0 && resampler.shape().size() > 0)
      return fail("x has shape ", call[0].shape, ", with no pixels");
    if (resampler.plan([&](int axis, Index position) { return taps_.at(image, placed, axis, position); }))
      resampler.take_greatest(out);
    return {};
  }

 private:
  WindowTaps taps_;
};

class AveragePool {
 public:
  static constexpr const char* kName = "AveragePool";
  static constexpr const char* kInputs[] = {"x", "x_scale", "x_zero", OCTAVO_OPERAND_NAMES};
  static constexpr int kOperands = 3;

  explicit AveragePool(Attributes& attributes) : epilogue_(read_epilogue(attributes)), taps_(attributes) {}

  Status run(Call& call) const {
    Placement placed[2];
    BoundEpilogue output;
    OCTAVO_TRY(Resampler::check(call, true));
    OCTAVO_TRY(taps_.place(call, placed));
    Resampler resampler(call, placed[kHeight].count, placed[kWidth].count);
    OCTAVO_TRY(output.bind(call, epilogue_, kOperands, 0, resampler.shape(), true));
    const ImageShape image = ImageShape::of(call[0].shape);
    if (resampler.plan([&](int axis, Index position) { return taps_.at(image, placed, axis, position); }))
      resampler.mix(output);
    return {};
  }

 private:
  NodeEpilogue epilogue_;
  WindowTaps taps_;
};

}  // namespace

extern constinit const OperatorDefinition kMaxPool = define_operator<MaxPool>();
extern constinit const OperatorDefinition kAveragePool = define_operator<AveragePool>();

}  // namespace octavo
