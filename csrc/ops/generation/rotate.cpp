// Rotate: the rotary embedding as torch exports it, x * cos + [-second half of x, first half of x] * sin.
#include "ops/core/operator.h"

namespace octavo {
namespace {

class Rotate {
 public:
  static constexpr const char* kName = "Rotate";
  static constexpr const char* kInputs[] = {"x", "cos", "sin"};
  enum Input : uint8_t { kX, kCos, kSin };

  explicit Rotate(Attributes& /*attributes*/) {}

  static Status run(Call& call) {
    Shape tables, shape;
    for (const int input : {kX, kCos, kSin}) OCTAVO_TRY(call.expect(input, Type::kFloat));
    const Index depth = call[kX].shape.from_end(0);
    if (!broadcast(call[kCos].shape, call[kSin].shape, tables) || !broadcast(tables, {depth}, tables) ||
        !broadcast(call[kX].shape, tables, shape) || depth % 2 != 0) {
      return fail("x ", call[kX].shape, ", cos ", call[kCos].shape, " and sin ", call[kSin].shape,
                  " do not fit together, with an even last axis");
    }
    float* y = nullptr;
    OCTAVO_TRY(call.output(0, Type::kFloat, shape, y));
    if (shape.size() == 0) return {};
    OCTAVO_TRY(call.broadcast_input(kX, shape));
    for (const int input : {kCos, kSin}) OCTAVO_TRY(call.broadcast_input(input, tables));
    const Index run = shape.from_end(1), stride = tables.from_end(1) == 1 ? 0 : depth;
    call.for_rows(shape.rows() / run, rows_per_task(run * depth), [&](Index first, Index count) {
      for (Index at = first * run * depth; count > 0; --count, at += run * depth) {
        const Index row = broadcast_source(tables, shape, at);
        call.kernels.rotate_rows(
            {call[kCos].as<float>() + row, call[kSin].as<float>() + row, stride, depth / 2, depth / 2, false},
            call[kX].as<float>() + at, run, depth, y + at);
      }
    });
    return {};
  }
};

}  // namespace

extern constinit const OperatorDefinition kRotate = define_operator<Rotate>();

}  // namespace octavo
