// BlockLinear: float rows times 4-bit or 8-bit weights, for models that quantize only their weights. The rows are
// quantized block by block, unless `float_activations` asks for the weights to be dequantized instead.
#include "ops/linear/blocks.h"
#include "ops/linear/outliers.h"
#include "ops/linear/projections.h"

namespace octavo {
namespace {

class BlockLinear {
 public:
  static constexpr const char* kName = "BlockLinear";
  static constexpr const char* kInputs[] = {"x", OCTAVO_BLOCK_WEIGHT_NAMES, OCTAVO_OPERAND_NAMES};
  static constexpr Product kProduct = Product::kBlockWeights;

  explicit BlockLinear(Attributes& attributes, bool is_stacked = false)
      : projections_(attributes, is_stacked),
        format_(attributes),
        in_float_(attributes.flag("float_activations")),
        outlier_ratio_(read_outlier_ratio(attributes)) {
    if (projections_.stores_sums()) attributes.report(fail("this operator cannot store sums"));
  }

  Status run(Call& call) const {
    BoundEpilogue outputs[kMaxProjections];
    OCTAVO_TRY(call.expect(0, Type::kFloat));
    OCTAVO_TRY(projections_.check_input(call, 0));
    OCTAVO_TRY(format_.check(call, projections_.panels(), padded_depth()));
    OCTAVO_TRY(projections_.bind(call, BlockFormat::kFirstOperand, call[0].shape, outputs));
    if (projections_.panels() > 0) in_float_ ? multiply_floats(call, outputs) : multiply_codes(call, outputs);
    return {};
  }

 private:
  [[nodiscard]] Index padded_depth() const { return round_up(projections_.depth(), format_.activation_block()); }

  void multiply_codes(Call& call, const BoundEpilogue (&outputs)[kMaxProjections]) const {
    const Index rows = call[0].shape.rows(), depth = projections_.depth(), padded = padded_depth();
    BlockCodes codes;
    Outliers outliers(outlier_ratio_);
    if (!codes.reserve(call, checked_product({rows, padded}), rows, format_) || !outliers.reserve(call, rows, depth))
      return;
    call.for_rows(depth > 0 ? rows : 0, rows_per_task(depth), [&](Index first, Index count) {
      outliers.take(call, call[0].as<float>(), first, count, [&](const float* values, Index at, Index run) {
        const Index together = depth == padded ? run : 1;
        for (Index row = 0; row < run; row += together)
          codes.quantize(call, values + row * depth, together * depth, (at + row) * padded);
      });
    });
    projections_.run(call, outputs, {rows, projections_.columns(), padded},
                     [&](Index row, Index height, Index column, Index columns, const Epilogue& epilogue) {
                       const BlockWeights weights = format_.weights(call, padded, column);
                       outliers.complete(call, weights, row, height, columns, epilogue, [&](const Epilogue& completed) {
                         codes.multiply(call, {nullptr, padded, nullptr, kOneSegment, 1, padded}, row * padded, weights,
                                        BlockFormat::bias(call, column), completed, height, columns);
                       });
                     });
  }

  void multiply_floats(Call& call, const BoundEpilogue (&outputs)[kMaxProjections]) const {
    const Index depth = projections_.depth(), padded = padded_depth();
    projections_.run(call, outputs, {call[0].shape.rows(), projections_.columns(), depth * size_of(Type::kFloat)},
                     [&](Index row, Index height, Index column, Index columns, const Epilogue& epilogue) {
                       Lease scratch;
                       auto* packed = scratch.take<float>(call, round_up(columns, kPanel) * padded);
                       if (!packed) return;
                       call.kernels.dequantize_blocks(format_.weights(call, padded, column), ceil_div(columns, kPanel),
                                                      packed);
                       call.kernels.float_gemm({call[0].as<float>() + row * depth, depth, packed, kPanel,
                                                padded * kPanel, depth, BlockFormat::bias(call, column)},
                                               epilogue, height, columns);
                     });
  }

  Projections projections_;
  BlockFormat format_;
  bool in_float_;
  float outlier_ratio_;
};

struct StackedBlockLinear : BlockLinear {
  static constexpr const char* kName = "StackedBlockLinear";

  explicit StackedBlockLinear(Attributes& attributes) : BlockLinear(attributes, /*is_stacked=*/true) {}
};

}  // namespace

extern constinit const OperatorDefinition kStackedBlockLinear = define_operator<StackedBlockLinear>();
extern constinit const OperatorDefinition kBlockLinear = define_operator<BlockLinear>();

}  // namespace octavo
