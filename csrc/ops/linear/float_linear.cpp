// FloatLinear: float rows times constant float weights.
#include "ops/linear/projections.h"

namespace octavo {
namespace {

class FloatLinear {
 public:
  static constexpr const char* kName = "FloatLinear";
  static constexpr const char* kInputs[] = {"x", "weight", "bias", OCTAVO_OPERAND_NAMES};
  static constexpr Product kProduct = Product::kFloats;
  enum Input : uint8_t { kX, kWeight, kBias, kOperands };

  explicit FloatLinear(Attributes& attributes) : projections_(attributes) {
    if (projections_.stores_sums()) attributes.report(fail("this operator cannot store sums"));
  }

  Status run(Call& call) const {
    const Index depth = projections_.depth();
    BoundEpilogue outputs[kMaxProjections];
    OCTAVO_TRY(call.expect(kX, Type::kFloat));
    OCTAVO_TRY(projections_.check_input(call, kX));
    OCTAVO_TRY(call.expect(kWeight, Type::kFloat, {projections_.panels(), depth, kPanel}));
    OCTAVO_TRY(call.allow(kBias, Type::kFloat, {projections_.padded_columns()}));
    OCTAVO_TRY(projections_.bind(call, kOperands, call[kX].shape, outputs));

    ProductSize size{call[kX].shape.rows(), projections_.columns(), depth * size_of(Type::kFloat)};
    size.by_rows = depth <= kShallowDepth;
    projections_.run(
        call, outputs, size, [&](Index row, Index rows, Index column, Index columns, const Epilogue& epilogue) {
          const FloatProduct product{.left = call[kX].as<float>() + row * depth,
                                     .left_stride = depth,
                                     .right = call[kWeight].as<float>() + column * depth,
                                     .right_stride = kPanel,
                                     .panel_stride = depth * kPanel,
                                     .depth = depth,
                                     .bias = call[kBias] ? call[kBias].as<float>() + column : nullptr,
                                     .right_end = call[kWeight].as<float>() + projections_.padded_columns() * depth};
          call.kernels.float_gemm(product, epilogue, rows, columns);
        });
    return {};
  }

 private:
  Projections projections_;
};

}  // namespace

extern constinit const OperatorDefinition kFloatLinear = define_operator<FloatLinear>();

}  // namespace octavo
