// Combine: the sum or the product of two tensors of unsigned codes, with broadcasting. A difference is a sum with a
// negative scale.
#include "ops/core/node_epilogue.h"

namespace octavo {
namespace {

// Goes through the result's axes from the last, after skipping `skip`, for as long as the operand is broadcast along
// all of them or along none. Returns the count at which it stopped, and sets `repeats` if it is broadcast.
int uniform_axes(const Shape& operand, const Shape& result, int skip, bool& repeats) {
  bool decided = false;
  int end = skip;
  for (repeats = false; end < result.rank; ++end) {
    if (result.from_end(end) == 1) continue;
    if (decided && repeats != (operand.from_end(end) == 1)) break;
    repeats = operand.from_end(end) == 1;
    decided = true;
  }
  return end;
}

class Combine {
 public:
  static constexpr const char* kName = "Combine";
  static constexpr const char* kInputs[] = {"a", "a_scale", "a_zero", "b", "b_scale", "b_zero", OCTAVO_OPERAND_NAMES};
  enum Input : uint8_t { kA, kB = 3, kOperands = 6 };

  explicit Combine(Attributes& attributes)
      : epilogue_(read_epilogue(attributes)),
        multiplies_(attributes.flag("multiply")),
        folds_scales_(attributes.flag("folds_scales")) {}

  Status run(Call& call) const {
    for (const int first : {kA, kB}) {
      OCTAVO_TRY(call.expect(first, Type::kUint8));
      OCTAVO_TRY(call.expect_one(first + 1, Type::kFloat));
      OCTAVO_TRY(call.expect_one(first + 2, Type::kUint8));
    }
    const Shape &a = call[kA].shape, &b = call[kB].shape;
    Shape shape;
    BoundEpilogue output;
    if (!broadcast(a, b, shape)) return fail("a has shape ", a, ", which does not broadcast with b's ", b);
    OCTAVO_TRY(output.bind(call, epilogue_, kOperands, 0, shape, true));
    if (shape.size() == 0) return {};

    // The last axes on which both behave uniformly make a row, and the next such axes make a matrix of rows.
    bool along[2], down[2];
    const auto inner =
        static_cast<int>(min_of(uniform_axes(a, shape, 0, along[0]), uniform_axes(b, shape, 0, along[1])));
    const auto outer =
        static_cast<int>(min_of(uniform_axes(a, shape, inner, down[0]), uniform_axes(b, shape, inner, down[1])));
    const Index columns = shape.span(shape.rank - inner, shape.rank),
                rows = shape.span(shape.rank - outer, shape.rank - inner);
    const Index height = call.even_grain(rows, rows_per_task(columns)), row_groups = ceil_div(rows, height),
                pieces = ceil_div(columns, 2 * kTaskElements);
    call.for_tasks(shape.size() / (rows * columns) * row_groups * pieces, [&](Index task) {
      const Index row = task / pieces % row_groups * height, column = task % pieces * 2 * kTaskElements;
      const Index start = (task / pieces / row_groups * rows + row) * columns + column;
      const auto operand = [&](int first, int side) {
        return CodeOperand{call[first].as<uint8_t>() + broadcast_source(call[first].shape, shape, start),
                           down[side]    ? 0
                           : along[side] ? 1
                                         : columns,
                           along[side], *call[first + 1].as<float>(), *call[first + 2].as<uint8_t>()};
      };
      const Index count = min_of(height, rows - row), width = min_of(2 * kTaskElements, columns - column);
      CodeOperand sides[] = {operand(kA, 0), operand(kB, 1)};
      const auto run_rows = [&](Index first, Index how_many, Index together) {
        call.kernels.combine(sides[0], sides[1], multiplies_, folds_scales_,
                             output.spaced(0, start + first * columns, together * columns / shape.from_end(0)),
                             how_many, together * width);
      };
      if (along[0] || along[1] || down[0] == down[1] || 2 * columns > kLongRow) return run_rows(0, count, 1);
      // One operand is a single short row. It is repeated into a long one, so that several rows of the other operand go
      // at once and fill the vectors.
      CodeOperand &one = sides[down[0] ? 0 : 1], &many = sides[down[0] ? 1 : 0];
      const Index together = min_of(count, kLongRow / columns), whole = count / together;
      uint8_t repeated[kLongRow];
      call.kernels.copy_codes(one.codes, 0, together, columns, 0, repeated, columns);
      one.codes = repeated;
      many.stride *= together;
      run_rows(0, whole, together);
      many.codes += whole * many.stride;
      if (count % together != 0) run_rows(whole * together, 1, count % together);
    });
    return {};
  }

 private:
  static constexpr Index kLongRow = 3072;

  NodeEpilogue epilogue_;
  bool multiplies_, folds_scales_;
};

}  // namespace

extern constinit const OperatorDefinition kCombine = define_operator<Combine>();

}  // namespace octavo
