// ResizeNearest and ResizeLinear with channels last. Coordinates are computed in float32, as onnxruntime's are, so
// that both choose the same pixel at a tie.
#include "ops/image/resampler.h"

namespace octavo {
namespace {

struct Stretch {
  Index from, to;
  float scale;
  bool copies = false;
};

// The result's size comes from the attribute `scales`, or else from an input: the whole shape, with channels first.
class Geometry {
 public:
  explicit Geometry(Attributes& attributes)
      : coordinates_(static_cast<Coordinates>(attributes.integer("coordinates", 0, 3, 0))),
        copies_same_size_(attributes.flag("copies_same_size")) {
    has_scales_ = attributes.source.get_floats("scales", nullptr, 0) >= 0;
    if (has_scales_) attributes.reals("scales", scales_, 2);
  }

  Status measure(const Call& call, int sizes, Stretch (&stretch)[2]) const {
    const int rank = call[0].shape.rank;
    const ImageShape image = ImageShape::of(call[0].shape);
    const auto* wanted = call[sizes].as<int64_t>();
    if (!has_scales_) {
      OCTAVO_TRY(call.expect(sizes, Type::kInt64, {rank}));
      if (wanted[0] != image.batch || wanted[1] != image.channels)
        return fail("sizes must keep the batch and the channels");
    }
    for (const int axis : {kHeight, kWidth}) {
      const auto from = static_cast<float>(image.size[axis]);
      const double to = rank == 3 && axis == kHeight ? 1
                        : has_scales_                ? from * scales_[axis]
                                                     : static_cast<double>(wanted[rank - 2 + axis]);
      if (!(to >= 0 && to <= kMaxSize)) return fail("the result's size must be from 0 to ", kMaxSize);
      if (from == 0 && to > 0) return fail("x has shape ", call[0].shape, ", with no pixels to resize");
      stretch[axis] = {
          image.size[axis], static_cast<Index>(to),
          has_scales_ ? scales_[axis] : static_cast<float>(to) / static_cast<float>(max_of(1, image.size[axis]))};
    }
    const auto keeps = [&](int axis) { return stretch[axis].from == stretch[axis].to; };
    stretch[kHeight].copies = stretch[kWidth].copies = copies_same_size_ && keeps(kHeight) && keeps(kWidth);
    return {};
  }

  // Where a result's position lies in the source, within its ends.
  [[nodiscard]] float source(const Stretch& stretch, Index position) const {
    const auto x = static_cast<float>(position), last = static_cast<float>(stretch.from - 1);
    if (stretch.copies) return x;
    float at = 0;
    if (coordinates_ == Coordinates::kAsymmetric) {
      at = x / stretch.scale;
    } else if (coordinates_ == Coordinates::kHalfPixel || stretch.to > 1) {
      at = coordinates_ == Coordinates::kAlignCorners ? x * last / static_cast<float>(stretch.to - 1)
                                                      : (x + 0.5F) / stretch.scale - 0.5F;
    }
    return at > last ? last : at > 0 ? at : 0;
  }

 private:
  Coordinates coordinates_;
  bool copies_same_size_, has_scales_;
  float scales_[2] = {1, 1};
};

class ResizeNearest {
 public:
  static constexpr const char* kName = "ResizeNearest";
  static constexpr const char* kInputs[] = {"x", "sizes"};

  explicit ResizeNearest(Attributes& attributes)
      : geometry_(attributes),
        rounding_(static_cast<Rounding>(attributes.integer("rounding", 0, 3, 0))),
        tie_tolerance_(attributes.real("tie_tolerance", 0)) {}

  Status run(Call& call) const {
    Stretch stretch[2];
    uint8_t* out = nullptr;
    OCTAVO_TRY(Resampler::check(call, false));
    OCTAVO_TRY(geometry_.measure(call, 1, stretch));
    Resampler resampler(call, stretch[kHeight].to, stretch[kWidth].to);
    OCTAVO_TRY(call.output(0, call[0].type, resampler.shape(), out));
    const auto taps_of = [&](int axis, Index position) {
      const float at = geometry_.source(stretch[axis], position),
                  fraction = at - static_cast<float>(static_cast<Index>(at));
      const bool up[] = {fraction - 0.5F > tie_tolerance_, 0.5F - fraction <= tie_tolerance_, false, fraction > 0};
      return Taps{min_of(static_cast<Index>(at) + up[static_cast<int>(rounding_)], stretch[axis].from - 1), 1, 1, 1, 1};
    };
    if (resampler.plan(taps_of)) resampler.take_greatest(out);
    return {};
  }

 private:
  Geometry geometry_;
  Rounding rounding_;
  float tie_tolerance_;  // A coordinate this near to a half counts as a tie.
};

class ResizeLinear {
 public:
  static constexpr const char* kName = "ResizeLinear";
  static constexpr const char* kInputs[] = {"x", "x_scale", "x_zero", "sizes", OCTAVO_OPERAND_NAMES};
  enum Input : uint8_t { kSizes = 3, kOperands };

  explicit ResizeLinear(Attributes& attributes) : epilogue_(read_epilogue(attributes)), geometry_(attributes) {}

  Status run(Call& call) const {
    Stretch stretch[2];
    BoundEpilogue output;
    OCTAVO_TRY(Resampler::check(call, true));
    OCTAVO_TRY(geometry_.measure(call, kSizes, stretch));
    Resampler resampler(call, stretch[kHeight].to, stretch[kWidth].to);
    OCTAVO_TRY(output.bind(call, epilogue_, kOperands, 0, resampler.shape(), true));
    const auto taps_of = [&](int axis, Index position) {
      const float at = geometry_.source(stretch[axis], position);
      const Index below = min_of(static_cast<Index>(at), stretch[axis].from - 1);
      const float fraction = below + 1 < stretch[axis].from ? at - static_cast<float>(below) : 0;
      return Taps{below, 1, fraction > 0 ? 2 : 1, 1 - fraction, fraction};
    };
    if (resampler.plan(taps_of)) resampler.mix(output);
    return {};
  }

 private:
  NodeEpilogue epilogue_;
  Geometry geometry_;
};

}  // namespace

extern constinit const OperatorDefinition kResizeNearest = define_operator<ResizeNearest>();
extern constinit const OperatorDefinition kResizeLinear = define_operator<ResizeLinear>();

}  // namespace octavo
