// Softmax along the last axis of unsigned codes. It needs no zero point, since a shift changes nothing.
#include "ops/core/chain.h"

namespace octavo {
namespace {

class Softmax {
 public:
  static constexpr const char* kName = "Softmax";
  static constexpr const char* kInputs[] = {"x", "x_scale", OCTAVO_OPERAND_NAMES};
  enum Input : uint8_t { kX, kScale, kOperands };

  explicit Softmax(Attributes& attributes) : chain_(read_chain(attributes)) {}

  Status run(Call& call) const {
    OCTAVO_TRY(call.expect(kX, Type::kUint8));
    OCTAVO_TRY(call.expect_rank(kX, 1));
    OCTAVO_TRY(call.expect_one(kScale, Type::kFloat));
    const Shape& shape = call[kX].shape;
    BoundChain output;
    OCTAVO_TRY(output.bind(call, chain_, kOperands, 0, shape));
    if (shape.size() == 0) return {};

    const Index width = shape.from_end(0), stride = round_up(width, kPanel);
    const Index together = min_of(kMostRows, ceil_div(kFloatsInL1, stride));
    call.for_ranges(shape.rows(), round_up(rows_per_task(width), together), [&](Index first, Index count) {
      Lease scratch;
      auto* values = scratch.take<float>(call, together * stride);
      for (Index row = first; values && row < first + count; row += together)
        run_rows(call, output, row, min_of(together, first + count - row), values);
    });
    return {};
  }

 private:
  static constexpr Index kMostRows = 24, kFloatsInL1 = 4096;

  static void run_rows(const Call& call, const BoundChain& output, Index first, Index rows, float* values) {
    const Index width = call[kX].shape.from_end(0), stride = round_up(width, kPanel);
    for (Index row = 0; row < rows; ++row)
      call.kernels.dequantize(call[kX].as<uint8_t>() + (first + row) * width, width, {1, 0, 0, 255}, 0,
                              values + row * stride);
    float greatest[kMostRows], totals[kMostRows];
    SoftmaxBlock block{};
    block.scores = values;
    block.stride = stride;
    block.keys = block.visible = width;
    block.scale = *call[kScale].as<float>();
    block.first = true;
    block.greatest = greatest;
    block.total = totals;
    call.kernels.softmax_block(block, rows);
    call.kernels.divide_rows(values, stride, totals, rows, width, values, stride);
    for (Index row = 0; row < rows; ++row)
      call.kernels.finish_row(values + row * stride, width, output.at(first + row, 0));
  }

  Chain chain_;
};

}  // namespace

extern constinit const OperatorDefinition kSoftmax = define_operator<Softmax>();

}  // namespace octavo
