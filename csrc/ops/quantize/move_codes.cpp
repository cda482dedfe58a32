// Lookup, Slice and Concat: 8-bit codes are copied, and on the way may pass through a table of 256 entries, which can
// be any function of one code, such as a change of grid.
#include "ops/core/operator.h"

namespace octavo {
namespace {

// Rows of bytes from one matrix to another.
struct Move {
  const uint8_t* from;
  Index from_stride;
  uint8_t* to;
  Index to_stride;
  Index width;
  const uint8_t* table;  // May be null.

  void run(const Call& call, Index row, Index rows) const {
    if (table)
      return call.kernels.look_up_codes(from + row * from_stride, from_stride, rows, width, table, to + row * to_stride,
                                        to_stride);
    call.kernels.copy_codes(from + row * from_stride, from_stride, rows, width, 0, to + row * to_stride, to_stride);
  }
};

constexpr Index kTaskBytes = 4 * kTaskElements;

Status find_axis(const Shape& shape, Index wanted, int& axis) {
  axis = static_cast<int>(wanted < 0 ? wanted + shape.rank : wanted);
  return axis >= 0 && axis < shape.rank ? Status{} : fail("axis ", wanted, " is not an axis of shape ", shape);
}

class Lookup {
 public:
  static constexpr const char* kName = "Lookup";
  static constexpr const char* kInputs[] = {"x", "table"};

  explicit Lookup(Attributes& /*attributes*/) {}

  // The table is indexed by the input's bytes, and has the result's type.
  static Status run(Call& call) {
    uint8_t* out = nullptr;
    OCTAVO_TRY(call.expect_codes(0));
    OCTAVO_TRY(call.expect_codes(1));
    OCTAVO_TRY(call.expect(1, call[1].type, {256}));
    OCTAVO_TRY(call.output(0, call[1].type, call[0].shape, out));
    call.for_ranges(call[0].shape.size(), kTaskBytes, [&](Index start, Index count) {
      Move{call[0].as<uint8_t>() + start, 0, out + start, 0, count, call[1].as<uint8_t>()}.run(call, 0, 1);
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
    const Move move{
        call[0].as<uint8_t>() + clamp(start_) * inner, size * inner, out, width, width, call[1].as<uint8_t>()};
    call.for_rows(shape.span(0, axis), ceil_div(kTaskBytes, width + 64),
                  [&](Index row, Index rows) { move.run(call, row, rows); });
    return {};
  }

 private:
  Index axis_, start_, end_;
};

class Concat {
 public:
  static constexpr const char* kName = "Concat";
  static constexpr const char* kInputs[] = {"x0", "table0", "x1", "table1", "x2", "table2", "x3", "table3",
                                            "x4", "table4", "x5", "table5", "x6", "table6", "x7", "table7"};
  static constexpr int kMostParts = 8;

  explicit Concat(Attributes& attributes) : axis_(attributes.integer("axis", -kMaxRank, kMaxRank)) {}

  Status run(Call& call) const {
    int axis = 0, parts = 0;
    Shape shape = call[0].shape;
    OCTAVO_TRY(call.expect(0, Type::kUint8));
    OCTAVO_TRY(find_axis(shape, axis_, axis));
    for (; parts < kMostParts && call[2 * parts]; ++parts) {
      const Shape& part = call[2 * parts].shape;
      if (shape.size() == 0 && part.size() > 0 && part.rank == shape.rank) shape = part;
    }
    const bool is_empty = shape.size() == 0;
    Index total = 0;
    for (int i = 0; i < parts; ++i) {
      const Shape& part = call[2 * i].shape;
      shape.dims[axis] = min_of(part[axis], kMaxSize);
      total += shape[axis];
      // As in onnxruntime, a part that adds nothing may have any other sizes, as a placeholder for a cache does.
      const bool adds_nothing = part.rank == shape.rank && part.size() == 0 && (is_empty || part[axis] == 0);
      OCTAVO_TRY(call.expect(2 * i, Type::kUint8, adds_nothing ? part : shape));
      OCTAVO_TRY(call.allow(2 * i + 1, Type::kUint8, {256}));
    }
    shape.dims[axis] = total;
    uint8_t* out = nullptr;
    OCTAVO_TRY(call.output(0, Type::kUint8, shape, out));
    if (shape.size() == 0) return {};

    // A few rows of the result at a time, so that they stay in L1 while the parts fill them in.
    const Index inner = shape.span(axis + 1, shape.rank), stride = total * inner,
                together = ceil_div(kTaskBytes / 8, stride);
    call.for_rows(shape.span(0, axis), 4 * together, [&](Index first, Index count) {
      for (Index row = first; row < first + count; row += together) {
        uint8_t* to = out;
        for (int i = 0; i < parts; ++i) {
          const Index width = call[2 * i].shape[axis] * inner;
          Move{call[2 * i].as<uint8_t>(), width, to, stride, width, call[2 * i + 1].as<uint8_t>()}.run(
              call, row, min_of(together, first + count - row));
          to += width;
        }
      }
    });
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
