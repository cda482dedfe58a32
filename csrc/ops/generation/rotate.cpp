// Rotate: the rotary embedding as torch exports it, x * cos + [-second half of x, first half of x] * sin.
// If `interleaved`, neighbours take the place of the halves. With a `width`, the rest of each row is copied.
#include "ops/core/operator.h"

namespace octavo {
namespace {

class Rotate {
 public:
  static constexpr const char* kName = "Rotate";
  static constexpr const char* kInputs[] = {"x", "cos", "sin"};
  enum Input : uint8_t { kX, kCos, kSin };

  explicit Rotate(Attributes& attributes)
      : width_(attributes.integer("width", 0, kMaxSize, 0)), interleaved_(attributes.flag("interleaved")) {}

  Status run(Call& call) const {
    Shape tables, turned;
    for (const int input : {kX, kCos, kSin}) OCTAVO_TRY(call.expect(input, Type::kFloat));
    OCTAVO_TRY(call.expect_rank(kX, 1, kMaxRank));
    const Index depth = call[kX].shape.from_end(0), width = width_ ? width_ : depth;
    if (width > depth || width % 2 != 0)
      return fail("cannot turn ", width, " values in each row of x ", call[kX].shape);
    if (!broadcast(call[kCos].shape, call[kSin].shape, tables) || !broadcast(tables, {width}, tables) ||
        !broadcast(call[kX].shape.with_last(width), tables, turned)) {
      return fail("x ", call[kX].shape, ", cos ", call[kCos].shape, " and sin ", call[kSin].shape,
                  " do not fit together");
    }
    const Shape shape = turned.with_last(depth);
    float* y = nullptr;
    OCTAVO_TRY(call.output(0, Type::kFloat, shape, y));
    if (shape.size() == 0) return {};
    OCTAVO_TRY(call.broadcast_input(kX, shape));
    for (const int input : {kCos, kSin}) OCTAVO_TRY(call.broadcast_input(input, tables));
    const Index run = shape.from_end(1), stride = tables.from_end(1) == 1 ? 0 : width;
    call.for_rows(shape.rows() / run, rows_per_task(run * depth), [&](Index first, Index count) {
      for (Index row = first * run; count > 0; --count, row += run) {
        const Index entry = broadcast_source(tables, turned, row * width);
        call.kernels.rotate_rows({call[kCos].as<float>() + entry, call[kSin].as<float>() + entry, stride, width / 2,
                                  width / 2, interleaved_},
                                 call[kX].as<float>() + row * depth, run, depth, y + row * depth);
      }
    });
    return {};
  }

 private:
  Index width_;
  bool interleaved_;
};

}  // namespace

extern constinit const OperatorDefinition kRotate = define_operator<Rotate>();

}  // namespace octavo
