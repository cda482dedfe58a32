// Softmax along the last axis of unsigned codes. It needs no zero point, since a shift changes nothing.
#include "ops/core/node_epilogue.h"

namespace octavo {
namespace {

class Softmax {
 public:
  static constexpr const char* kName = "Softmax";
  static constexpr const char* kInputs[] = {"x", "x_scale", OCTAVO_OPERAND_NAMES};
  enum Input : uint8_t { kX, kScale, kOperands };

  explicit Softmax(Attributes& attributes) : epilogue_(read_epilogue(attributes)) {}

  Status run(Call& call) const {
    OCTAVO_TRY(call.expect(kX, Type::kUint8));
    OCTAVO_TRY(call.expect_rank(kX, 1));
    OCTAVO_TRY(call.expect_one(kScale, Type::kFloat));
    const Shape& shape = call[kX].shape;
    BoundEpilogue output;
    OCTAVO_TRY(output.bind(call, epilogue_, kOperands, 0, shape));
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

  static void run_rows(const Call& call, const BoundEpilogue& output, Index first, Index rows, float* values) {
    const Index width = call[kX].shape.from_end(0), stride = round_up(width, kPanel);
    for (Index row = 0; row < rows; ++row)
      call.kernels.dequantize(call[kX].as<uint8_t>() + (first + row) * width, width, {1, 0, 0, 255}, 0,
                              values + row * stride);
    float greatest[kMostRows], totals[kMostRows];
    SoftmaxChunk chunk{};
    chunk.scores = values;
    chunk.stride = stride;
    chunk.keys = chunk.visible = width;
    chunk.scale = *call[kScale].as<float>();
    chunk.first = true;
    chunk.greatest = greatest;
    chunk.total = totals;
    call.kernels.softmax_chunk(chunk, rows);
    call.kernels.divide_rows(values, stride, totals, rows, width, values, stride);
    for (Index row = 0; row < rows; ++row)
      call.kernels.finish_row(values + row * stride, width, output.at(first + row, 0));
  }

  NodeEpilogue epilogue_;
};

}  // namespace

extern constinit const OperatorDefinition kSoftmax = define_operator<Softmax>();

}  // namespace octavo
