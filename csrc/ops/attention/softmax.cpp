// Softmax of unsigned codes along their last axis, or of codes or floats along the attribute `axis`.
#include "ops/attention/code_softmax.h"
#include "ops/core/node_epilogue.h"

namespace octavo {
namespace {

class Softmax {
 public:
  static constexpr const char* kName = "Softmax";
  static constexpr const char* kInputs[] = {"x", "x_scale", OCTAVO_OPERAND_NAMES};
  enum Input : uint8_t { kX, kScale, kOperands };

  explicit Softmax(Attributes& attributes)
      : epilogue_(read_epilogue(attributes)), axis_(attributes.integer("axis", 0, kMaxRank - 2, kLastAxis)) {}

  Status run(Call& call) const {
    const bool has_codes = axis_ == kLastAxis || call[kScale];
    OCTAVO_TRY(call.expect(kX, has_codes ? Type::kUint8 : Type::kFloat));
    OCTAVO_TRY(call.expect_rank(kX, static_cast<int>(axis_) + 2));
    if (has_codes) OCTAVO_TRY(call.expect_one(kScale, Type::kFloat));
    const Shape& shape = call[kX].shape;
    BoundEpilogue output;
    OCTAVO_TRY(output.bind(call, epilogue_, kOperands, 0, shape, axis_ != kLastAxis));
    if (shape.size() > 0) axis_ == kLastAxis ? along_rows(call, output) : down_columns(call, output);
    return {};
  }

 private:
  static constexpr Index kLastAxis = -1;

  static void along_rows(Call& call, const BoundEpilogue& output) {
    const Shape& shape = call[kX].shape;
    const Index width = shape.from_end(0);
    const CodeSoftmax softmax(width, *call[kScale].as<float>());
    call.for_ranges(shape.rows(), round_up(rows_per_task(width), softmax.together()), [&](Index first, Index count) {
      Lease scratch;
      if (auto* values = scratch.take<float>(call, softmax.scratch())) {
        softmax.run(call.kernels, call[kX].as<uint8_t>() + first * width, width, count, values,
                    [&](Index row) { return output.at(first + row, 0); });
      }
    });
  }

  // The axes after `axis` make the columns of a matrix. A few of those at a time are staged, so nothing is transposed.
  void down_columns(Call& call, const BoundEpilogue& output) const {
    constexpr Index kFloatsInL1 = 4096;
    const Tensor& x = call[kX];
    const int axis = static_cast<int>(axis_);
    const Index rows = x.shape[axis], columns = x.shape.span(axis + 1, x.shape.rank);
    const Index stride = round_up(min_of(columns, max_of(4 * Index{kPanel}, kFloatsInL1 / rows)), kPanel);
    const Index pieces = ceil_div(columns, stride);
    call.for_rows(x.shape.span(0, axis) * pieces, rows_per_task(2 * rows * stride), [&](Index first, Index count) {
      Lease scratch;
      auto* values = scratch.take<float>(call, rows * stride);
      if (!values) return;
      __builtin_memset(values, 0, rows * stride * sizeof(float));
      for (Index i = first; i < first + count; ++i) {
        const Index column = i % pieces * stride, width = min_of(stride, columns - column);
        const Index start = i / pieces * rows * columns + column;
        for (Index row = 0; row < rows; ++row) {
          const Index at = start + row * columns;
          if (x.type == Type::kFloat) {
            __builtin_memcpy(values + row * stride, x.as<float>() + at, width * sizeof(float));
          } else {
            const Grid grid{*call[kScale].as<float>(), 0, 0, 255};
            call.kernels.dequantize(x.as<uint8_t>() + at, width, grid, 0, values + row * stride);
          }
        }
        call.kernels.softmax_columns(values, rows, stride);
        for (Index row = 0; row < rows; ++row)
          call.kernels.finish_row(values + row * stride, width, output.at(0, start + row * columns));
      }
    });
  }

  NodeEpilogue epilogue_;
  Index axis_;
};

}  // namespace

extern constinit const OperatorDefinition kSoftmax = define_operator<Softmax>();

}  // namespace octavo
