// Elementwise: an epilogue by itself, on floats or on dequantized codes. It makes one pass where each step would.
#include "ops/core/node_epilogue.h"

namespace octavo {
namespace {

class Elementwise {
 public:
  static constexpr const char* kName = "Elementwise";
  static constexpr const char* kInputs[] = {"x", "x_scale", "x_zero", OCTAVO_OPERAND_NAMES};
  enum Input : uint8_t { kX, kScale, kZero, kOperands };

  explicit Elementwise(Attributes& attributes) : epilogue_(read_epilogue(attributes)) {}

  Status run(Call& call) const {
    const bool has_codes = call[kScale] || call[kZero];
    OCTAVO_TRY(call.expect(kX, has_codes ? Type::kUint8 : Type::kFloat));
    if (has_codes) {
      OCTAVO_TRY(call.expect_one(kScale, Type::kFloat));
      OCTAVO_TRY(call.expect_one(kZero, Type::kUint8));
    }
    const Shape& shape = call[kX].shape;
    const Index samples = shape.rank > 2 ? shape[0] : 1, width = shape.from_end(0);
    const Index rows = shape.span(shape.rank > 2 ? 1 : 0, shape.rank - 1);
    // Short rows are taken together, so that vectors are full.
    const Index run = max_of(1, min_of(rows, kFloatsInL1 / max_of(1, width)));
    BoundEpilogue output;
    OCTAVO_TRY(output.bind_runs(call, epilogue_, kOperands, shape, run));
    if (shape.size() == 0) return {};

    const Index runs = ceil_div(rows, run), pieces = ceil_div(width, kFloatsInL1);
    const Index grain = rows_per_task(min_of(run * width, kFloatsInL1));
    call.for_rows(samples * runs * pieces, grain, [&](Index first, Index count) {
      alignas(64) float values[kFloatsInL1];
      for (Index i = first; i < first + count; ++i) {
        const Index local = i / pieces % runs * run, row = i / pieces / runs * rows + local;
        const Index column = i % pieces * kFloatsInL1, start = row * width + column;
        const Index length = min_of(kFloatsInL1, min_of(run, rows - local) * width - column);
        if (has_codes) {
          const Grid grid{*call[kScale].as<float>(), *call[kZero].as<uint8_t>(), 0, 255};
          call.kernels.dequantize(call[kX].as<uint8_t>() + start, length, grid, 0, values);
        } else {
          __builtin_memcpy(values, call[kX].as<float>() + start, length * sizeof(float));
        }
        call.kernels.finish_row(values, length, output.at(row, column));
      }
    });
    return {};
  }

 private:
  static constexpr Index kFloatsInL1 = 1024;

  NodeEpilogue epilogue_;
};

}  // namespace

extern constinit const OperatorDefinition kElementwise = define_operator<Elementwise>();

}  // namespace octavo
