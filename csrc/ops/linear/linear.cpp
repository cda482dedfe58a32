// Linear: rows times constant int8 weights. Float rows are quantized first, each on a grid of its own.
#include "ops/linear/int8_weights.h"
#include "ops/linear/outliers.h"
#include "ops/linear/projections.h"
#include "ops/quantize/code_matrix.h"

namespace octavo {
namespace {

class Linear {
 public:
  static constexpr const char* kName = "Linear";
  static constexpr const char* kInputs[] = {"x", "x_scale", "x_zero", OCTAVO_WEIGHT_NAMES, OCTAVO_OPERAND_NAMES};
  static constexpr Product kProduct = Product::kInt8Weights;
  enum Input : uint8_t { kX, kWeight = 3, kOperands = kWeight + Int8Weights::kInputCount };

  explicit Linear(Attributes& attributes, bool is_stacked = false)
      : projections_(attributes, is_stacked), outlier_ratio_(read_outlier_ratio(attributes)) {}

  Status run(Call& call) const {
    const bool scaled = !projections_.stores_sums();
    Int8Weights weights;
    BoundEpilogue outputs[kMaxProjections];
    OCTAVO_TRY(projections_.check_input(call, kX));
    OCTAVO_TRY(CodeMatrix::check(call, kX, scaled));
    OCTAVO_TRY(weights.bind(call, kWeight, projections_.panels(), ceil_div(projections_.depth(), kQuad), scaled));
    OCTAVO_TRY(projections_.bind(call, kOperands, call[kX].shape, outputs));

    if (outlier_ratio_ != 0 && (call[kX].type != Type::kFloat || weights.has_zeros()))
      return fail("attribute 'outlier_ratio' needs float x, and weights without zero points");

    CodeMatrix left;
    Outliers outliers(outlier_ratio_);
    if (projections_.panels() == 0 || !outliers.reserve(call, call[kX].shape.rows(), projections_.depth()) ||
        !left.prepare(call, kX, weights.has_zeros(), outliers))
      return {};
    weights.screen(call);
    ProductSize size{call[kX].shape.rows(), projections_.columns(), projections_.depth(), 1, /*is_int8=*/true};
    size.by_rows = is_bound_by_stores(size);
    projections_.run(
        call, outputs, size, [&](Index row, Index rows, Index column, Index columns, const Epilogue& epilogue) {
          const Int8Product product = weights.times(left.from_row(row), column);
          outliers.complete(call, as_one_block(product), row, rows, columns, epilogue, [&](const Epilogue& completed) {
            call.kernels.int8_gemm(product, completed, rows, columns);
          });
        });
    return {};
  }

 private:
  static BlockWeights as_one_block(const Int8Product& product) {
    const Index depth = round_up(product.left.depth, kQuad);
    return {8,       depth,  depth, reinterpret_cast<const uint8_t*>(product.weights), product.column_scales,
            nullptr, nullptr};
  }

  // Whether storing the results takes longer than computing them: the depth is small, and the results are long rows of
  // floats that overflow the caches.
  [[nodiscard]] bool is_bound_by_stores(const ProductSize& size) const {
    constexpr Index kMostDepth = 32, kFewestColumns = 512, kFewestResults = Index{1} << 21;
    return !projections_.stores_codes() && size.depth_bytes <= kMostDepth && size.columns >= kFewestColumns &&
           size.rows >= kFewestResults / size.columns;
  }

  Projections projections_;
  float outlier_ratio_;
};

struct StackedLinear : Linear {
  static constexpr const char* kName = "StackedLinear";

  explicit StackedLinear(Attributes& attributes) : Linear(attributes, /*is_stacked=*/true) {}
};

}  // namespace

extern constinit const OperatorDefinition kStackedLinear = define_operator<StackedLinear>();
extern constinit const OperatorDefinition kLinear = define_operator<Linear>();

}  // namespace octavo
