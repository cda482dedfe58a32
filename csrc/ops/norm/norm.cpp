// Norm: LayerNorm and RMSNorm over the last axes, with the add before it and the row quantization after it.
// A few rows at a time pass through all three while they are in L1.
#include "ops/core/operator.h"

namespace octavo {
namespace {

class Norm {
 public:
  static constexpr const char* kName = "Norm";
  static constexpr const char* kInputs[] = {"x", "residual", "gain", "bias"};
  enum Input : uint8_t { kX, kResidual, kGain, kBias };

  explicit Norm(Attributes& attributes)
      : axes_(static_cast<int>(attributes.integer("axes", 1, kMaxRank, 1))),
        centered_(attributes.flag("centered")),
        unbiased_(attributes.flag("unbiased")),
        inner_epsilon_(attributes.real("inner_epsilon", 0)),
        outer_epsilon_(attributes.real("outer_epsilon", 0)),
        gives_floats_(attributes.flag("gives_floats")),
        gives_sum_(attributes.flag("gives_sum")),
        gives_codes_(attributes.flag("gives_codes")) {
    if (gives_codes_ && axes_ != 1) attributes.report(fail("attribute 'gives_codes' needs 'axes' to be 1"));
  }

  Status run(Call& call) const {
    OCTAVO_TRY(call.expect(kX, Type::kFloat));
    OCTAVO_TRY(call[kResidual] || gives_sum_ ? call.expect(kResidual, Type::kFloat) : Status{});
    Shape shape = call[kX].shape;
    if (call[kResidual] && !broadcast(shape, call[kResidual].shape, shape)) {
      return fail("residual has shape ", call[kResidual].shape, ", which does not broadcast with x's ", shape);
    }
    if (shape.rank < axes_) return fail("x must have at least ", axes_, " axes, not shape ", shape);
    const Index rows = shape.span(0, shape.rank - axes_), width = shape.span(shape.rank - axes_, shape.rank);
    OCTAVO_TRY(call.allow(kGain, Type::kFloat, {width}));
    OCTAVO_TRY(call.allow(kBias, Type::kFloat, {width}));
    Outputs out;
    OCTAVO_TRY(make_outputs(call, shape, out));

    OCTAVO_TRY(call.broadcast_input(kX, shape));
    OCTAVO_TRY(call[kResidual] ? call.broadcast_input(kResidual, shape) : Status{});
    const RowNorm whole{.x = call[kX].as<float>(),
                        .residual = call[kResidual].as<float>(),
                        .gain = call[kGain].as<float>(),
                        .bias = call[kBias].as<float>(),
                        .sum = out.sum,
                        .y = out.y,
                        .width = width,
                        .centered = centered_,
                        .divisor = static_cast<float>(unbiased_ ? width - 1 : width),
                        .inner_epsilon = inner_epsilon_,
                        .outer_epsilon = outer_epsilon_};
    if (width == 0 && !gives_codes_) return {};
    call.for_rows(rows, rows_per_task(2 * width),
                  [&](Index row, Index count) { run_rows(call, whole, out, row, row + count); });
    return {};
  }

 private:
  struct Outputs {
    float *y = nullptr, *sum = nullptr, *scales = nullptr;
    uint8_t *codes = nullptr, *zeros = nullptr;
  };

  Status make_outputs(Call& call, const Shape& shape, Outputs& out) const {
    int next = 0;
    if (gives_floats_) OCTAVO_TRY(call.output(next++, Type::kFloat, shape, out.y));
    if (gives_sum_) OCTAVO_TRY(call.output(next++, Type::kFloat, shape, out.sum));
    if (!gives_codes_) return {};
    OCTAVO_TRY(call.output(next, Type::kUint8, shape, out.codes));
    OCTAVO_TRY(call.output(next + 1, Type::kFloat, shape.with_last(1), out.scales));
    return call.output(next + 2, Type::kUint8, shape.with_last(1), out.zeros);
  }

  void run_rows(Call& call, const RowNorm& whole, const Outputs& out, Index row, Index end) const {
    constexpr Index kFloatsInL1 = 2048;
    const Index width = whole.width, together = max_of(1, kFloatsInL1 / max_of(width, 1));
    Lease scratch;
    float* spare = gives_floats_ ? nullptr : scratch.take<float>(call, together * width);
    if (!gives_floats_ && !spare) return;
    for (; row < end; row += together) {
      const Index rows = min_of(together, end - row), at = row * width;
      RowNorm norm = whole;
      norm.x += at;
      if (norm.residual) norm.residual += at;
      norm.y = gives_floats_ ? out.y + at : spare;
      norm.sum = gives_sum_ ? out.sum + at : norm.y;
      call.kernels.norm_rows(norm, rows);
      if (gives_codes_)
        call.kernels.quantize_rows(norm.y, rows, width, out.codes + at, width, out.scales + row, out.zeros + row);
    }
  }

  int axes_;
  bool centered_, unbiased_;
  float inner_epsilon_, outer_epsilon_;
  bool gives_floats_, gives_sum_, gives_codes_;
};

}  // namespace

extern constinit const OperatorDefinition kNorm = define_operator<Norm>();

}  // namespace octavo
