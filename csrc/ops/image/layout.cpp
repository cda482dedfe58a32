// ChannelsLast quantizes [batch, channels, ...] floats into [batch, ..., channels] codes. ChannelsFirst is the way
// back.
#include "ops/core/operator.h"

namespace octavo {
namespace {

template <bool ToLast>
class ChangeLayout {
 public:
  static constexpr const char* kName = ToLast ? "ChannelsLast" : "ChannelsFirst";
  static constexpr const char* kInputs[] = {"x", "scale", "zero_point"};

  explicit ChangeLayout(Attributes& /*attributes*/) {}

  static Status run(Call& call) {
    OCTAVO_TRY(call.expect(0, ToLast ? Type::kFloat : Type::kUint8));
    OCTAVO_TRY(call.expect_rank(0, 3));
    OCTAVO_TRY(call.expect_one(1, Type::kFloat));
    OCTAVO_TRY(call.expect_one(2, Type::kUint8));
    const Shape& from = call[0].shape;
    const int last = from.rank - 1;
    Shape shape = from;
    for (int axis = 1; axis <= last; ++axis)
      shape.dims[axis] = from[ToLast ? axis % last + 1 : axis == 1 ? last : axis - 1];
    void* out = nullptr;
    OCTAVO_TRY(call.output(0, ToLast ? Type::kUint8 : Type::kFloat, shape, out));
    if (shape.size() == 0) return {};

    const Grid grid{*call[1].as<float>(), *call[2].as<uint8_t>(), 0, 255};
    const Index channels = from[ToLast ? 1 : last], pixels = from.span(1, from.rank) / channels;
    const Index grain = round_up(call.even_grain(pixels, rows_per_task(channels)), 256),
                pieces = ceil_div(pixels, grain);
    call.for_tasks(from[0] * pieces, [&](Index task) {
      const Index sample = task / pieces * pixels * channels, pixel = task % pieces * grain,
                  count = min_of(grain, pixels - pixel);
      const Index in_planes = sample + pixel, in_pixels = sample + pixel * channels;
      if constexpr (ToLast) {
        call.kernels.quantize_planes(call[0].as<float>() + in_planes, pixels, channels, count, grid,
                                     static_cast<uint8_t*>(out) + in_pixels);
      } else {
        call.kernels.dequantize_planes(call[0].as<uint8_t>() + in_pixels, channels, count, grid,
                                       static_cast<float*>(out) + in_planes, pixels);
      }
    });
    return {};
  }
};

}  // namespace

extern constinit const OperatorDefinition kChannelsLast = define_operator<ChangeLayout<true>>();
extern constinit const OperatorDefinition kChannelsFirst = define_operator<ChangeLayout<false>>();

}  // namespace octavo
