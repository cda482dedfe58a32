// Softmax along the last axis of unsigned codes.
#include "ops/attention/code_softmax.h"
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

    const Index width = shape.from_end(0);
    const CodeSoftmax softmax(width, *call[kScale].as<float>());
    call.for_ranges(shape.rows(), round_up(rows_per_task(width), softmax.together()), [&](Index first, Index count) {
      Lease scratch;
      if (auto* values = scratch.take<float>(call, softmax.scratch())) {
        softmax.run(call.kernels, call[kX].as<uint8_t>() + first * width, width, count, values,
                    [&](Index row) { return output.at(first + row, 0); });
      }
    });
    return {};
  }

 private:
  NodeEpilogue epilogue_;
};

}  // namespace

extern constinit const OperatorDefinition kSoftmax = define_operator<Softmax>();

}  // namespace octavo
