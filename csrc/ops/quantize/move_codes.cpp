// Lookup, Slice and Concat: codes are copied, and on the way may pass through a table, such as a change of grid.
#include "ops/core/axes.h"
#include "ops/quantize/moves.h"

namespace octavo {
namespace {

constexpr Index kTaskBytes = 4 * kTaskElements;

class Lookup {
 public:
  static constexpr const char* kName = "Lookup";
  static constexpr const char* kInputs[] = {"x", "table"};

  explicit Lookup(Attributes& /*attributes*/) {}

  // The table is indexed by the input's bytes, and has the result's type.
  static Status run(Call& call) {
    uint8_t* out = nullptr;
    OCTAVO_TRY(call.expect_codes(0));
    if (call[1].type != Type::kFloat) OCTAVO_TRY(call.expect_codes(1));
    OCTAVO_TRY(call.expect(1, call[1].type, {256}));
    OCTAVO_TRY(call.output(0, call[1].type, call[0].shape, out));
    const Index item = size_of(call[1].type);
    call.for_ranges(call[0].shape.size(), kTaskBytes / item, [&](Index start, Index count) {
      move_rows(call, call[0], call[1], start, 0, 1, count, out + start * item, 0);
    });
    return {};
  }
};

class Slice {
 public:
  static constexpr const char* kName = "Slice";
  static constexpr const char* kInputs[] = {"x", "table"};

  explicit Slice(Attributes& attributes)
      : axis_(attributes.integer("axis", -kMaxRank, kMaxRank)),
        start_(attributes.integer("start", -kMaxSize, kMaxSize)),
        end_(attributes.integer("end", -kMaxSize, kMaxSize)) {}

  Status run(Call& call) const {
    int axis = 0;
    uint8_t* out = nullptr;
    Shape shape = call[0].shape;
    OCTAVO_TRY(call.expect(0, Type::kUint8));
    OCTAVO_TRY(call.allow(1, Type::kUint8, {256}));
    OCTAVO_TRY(find_axis(shape, axis_, axis));
    const Index size = shape[axis], inner = shape.span(axis + 1, shape.rank);
    const auto clamp = [size](Index at) {
      return at == kMaxSize ? size : min_of(size, max_of(0, at < 0 ? at + size : at));
    };
    shape.dims[axis] = max_of(0, clamp(end_) - clamp(start_));
    OCTAVO_TRY(call.output(0, Type::kUint8, shape, out));
    if (shape.size() == 0) return {};
    const Index width = shape[axis] * inner;
    const auto move = [&](Index row, Index rows, Index column, Index columns) {
      move_rows(call, call[0], call[1], (row * size + clamp(start_)) * inner + column, size * inner, rows, columns,
                out + row * width + column, width);
    };
    call.for_areas(shape.span(0, axis), ceil_div(kTaskBytes, width + 64), width, kTaskBytes, move);
    return {};
  }

 private:
  Index axis_, start_, end_;
};

class Concat {
 public:
  static constexpr const char* kName = "Concat";
  static constexpr const char* kInputs[] = {OCTAVO_PART_NAMES};

  explicit Concat(Attributes& attributes) : axis_(attributes.integer("axis", -kMaxRank, kMaxRank)) {}

  Status run(Call& call) const {
    int axis = 0, parts = 0;
    Shape shape;
    // A part is codes with a table of the result's type, or has that type itself.
    const Type type = call[call[1] ? 1 : 0].type == Type::kFloat ? Type::kFloat : Type::kUint8;
    for (; parts == 0 || (parts < kMostParts && call[2 * parts]); ++parts) {
      OCTAVO_TRY(call.expect(2 * parts, call[2 * parts + 1] ? Type::kUint8 : type));
      OCTAVO_TRY(call.allow(2 * parts + 1, type, {256}));
    }
    OCTAVO_TRY(concatenate_shapes(call, parts, 2, axis_, axis, shape));
    uint8_t* out = nullptr;
    OCTAVO_TRY(call.output(0, type, shape, out));
    if (shape.size() == 0) return {};

    // A few rows of the result at a time, so that they stay in L1 while the parts fill them in.
    const Index inner = shape.span(axis + 1, shape.rank), stride = shape[axis] * inner, item = size_of(type);
    const Index together = ceil_div(kTaskBytes / 8, stride * item);
    const auto move = [&](Index first, Index count, Index column, Index columns) {
      for (Index row = first; row < first + count; row += together) {
        for (Index i = 0, start = 0; i < 2 * Index{parts}; i += 2) {
          const Tensor &part = call.inputs[i], &table = call.inputs[i + 1];
          const Index width = part.shape[axis] * inner;
          const Index from = max_of(column, start), to = min_of(column + columns, start + width);
          if (from < to)
            move_rows(call, part, table, row * width + from - start, width, min_of(together, first + count - row),
                      to - from, out + (row * stride + from) * item, stride);
          start += width;
        }
      }
    };
    call.for_areas(shape.span(0, axis), 4 * together, stride, kTaskBytes / item, move);
    return {};
  }

 private:
  Index axis_;
};

}  // namespace

extern constinit const OperatorDefinition kLookup = define_operator<Lookup>();
extern constinit const OperatorDefinition kSlice = define_operator<Slice>();
extern constinit const OperatorDefinition kConcat = define_operator<Concat>();

}  // namespace octavo
