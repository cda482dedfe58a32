// Quantize, Dequantize and DynamicQuantize: ONNX's operators with one grid for a tensor, or for each of its rows.
#include "ops/core/axes.h"
#include "ops/quantize/code_matrix.h"
#include "ops/quantize/tensor_range.h"

namespace octavo {
namespace {

// Inputs 1 and 2 are a scale and a zero point, each one value or one for each index of `axis`.
class AxisGrids {
 public:
  Status bind(const Call& call, Type codes, Index axis) {
    const Shape &x = call[0].shape, &scale = call[1].shape;
    OCTAVO_TRY(call.expect(1, Type::kFloat));
    OCTAVO_TRY(call[2] ? call.expect(2, codes) : Status{});
    if (call[2] && call[2].shape.size() != scale.size()) {
      return fail(call.name(2), " must have the scale's shape ", scale, ", not ", call[2].shape);
    }
    codes_ = codes;
    run_ = x.size();
    if (scale.size() == 1) return {};
    int along = 0;
    OCTAVO_TRY(find_axis(x, axis, along));
    OCTAVO_TRY(call.expect(1, Type::kFloat, {x[along]}));
    count_ = x[along];
    run_ = x.span(along + 1, x.rank);
    return {};
  }

  // Calls body(start, count, grid) on runs that share a grid.
  template <class Body>
  void for_runs(Call& call, const Body& body) const {
    call.for_ranges(call[0].shape.size(), kTaskElements, [&](Index start, Index count) {
      for (const Index end = start + count; start < end;) {
        const Index which = start / run_ % count_, length = min_of(end - start, run_ - start % run_);
        body(start, length, Grid{call[1].as<float>()[which], unsigned_zero(call, 2, codes_, which), 0, 255});
        start += length;
      }
    });
  }

 private:
  Type codes_ = Type::kUint8;
  Index run_ = 0, count_ = 1;
};

class Quantize {
 public:
  static constexpr const char* kName = "Quantize";
  static constexpr const char* kInputs[] = {"x", "scale", "zero_point"};

  explicit Quantize(Attributes& attributes) : axis_(attributes.integer("axis", -kMaxRank, kMaxRank, 1)) {}

  Status run(Call& call) const {
    OCTAVO_TRY(call.expect(0, Type::kFloat));
    OCTAVO_TRY(call[2] ? call.expect_codes(2) : Status{});
    const Type type = call[2] ? call[2].type : Type::kUint8;
    AxisGrids grids;
    uint8_t* codes = nullptr;
    OCTAVO_TRY(grids.bind(call, type, axis_));
    OCTAVO_TRY(call.output(0, type, call[0].shape, codes));
    grids.for_runs(call, [&](Index start, Index count, Grid grid) {
      call.kernels.quantize(call[0].as<float>() + start, count, grid, flip_for(type), codes + start);
    });
    return {};
  }

 private:
  Index axis_;
};

class Dequantize {
 public:
  static constexpr const char* kName = "Dequantize";
  static constexpr const char* kInputs[] = {"x", "scale", "zero_point"};

  explicit Dequantize(Attributes& attributes) : axis_(attributes.integer("axis", -kMaxRank, kMaxRank, 1)) {}

  Status run(Call& call) const {
    AxisGrids grids;
    float* y = nullptr;
    OCTAVO_TRY(call.expect_codes(0));
    OCTAVO_TRY(grids.bind(call, call[0].type, axis_));
    OCTAVO_TRY(call.output(0, Type::kFloat, call[0].shape, y));
    grids.for_runs(call, [&](Index start, Index count, Grid grid) {
      call.kernels.dequantize(call[0].as<uint8_t>() + start, count, grid, flip_for(call[0].type), y + start);
    });
    return {};
  }

 private:
  Index axis_;
};

class DynamicQuantize {
 public:
  static constexpr const char* kName = "DynamicQuantize";
  static constexpr const char* kInputs[] = {"x"};

  explicit DynamicQuantize(Attributes& attributes) : per_row_(attributes.flag("per_row")) {}

  Status run(Call& call) const {
    OCTAVO_TRY(call.expect(0, Type::kFloat));
    OCTAVO_TRY(call.expect_rank(0, per_row_ ? 1 : 0));
    const Shape &shape = call[0].shape, grids = per_row_ ? shape.with_last(1) : Shape{};
    const auto* x = call[0].as<float>();
    uint8_t *codes = nullptr, *zeros = nullptr;
    float* scales = nullptr;
    OCTAVO_TRY(call.output(0, Type::kUint8, shape, codes));
    OCTAVO_TRY(call.output(1, Type::kFloat, grids, scales));
    OCTAVO_TRY(call.output(2, Type::kUint8, grids, zeros));
    if (per_row_) {
      const Index width = shape.from_end(0);
      call.for_ranges(shape.rows(), rows_per_task(width), [&](Index row, Index rows) {
        call.kernels.quantize_rows(x + row * width, rows, width, codes + row * width, width, scales + row, zeros + row);
      });
      return {};
    }
    const Grid grid = fit_tensor(call, x, shape.size());
    *scales = grid.scale;
    *zeros = static_cast<uint8_t>(grid.zero);
    call.for_ranges(shape.size(), kTaskElements,
                    [&](Index start, Index count) { call.kernels.quantize(x + start, count, grid, 0, codes + start); });
    return {};
  }

 private:
  bool per_row_;
};

}  // namespace

extern constinit const OperatorDefinition kQuantize = define_operator<Quantize>();
extern constinit const OperatorDefinition kDequantize = define_operator<Dequantize>();
extern constinit const OperatorDefinition kDynamicQuantize = define_operator<DynamicQuantize>();

}  // namespace octavo
