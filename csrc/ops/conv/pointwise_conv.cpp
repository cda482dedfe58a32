// PointwiseConv: a 1 x 1 convolution of several images that are joined along their channels. Each task joins its own
// pixels in its cache, so the joined image never exists. A prologue, such as a batch norm with its activation, may
// then take them to other codes.
#include "ops/core/node_epilogue.h"
#include "ops/core/regions.h"
#include "ops/linear/int8_weights.h"
#include "ops/quantize/moves.h"

namespace octavo {
namespace {

class PointwiseConv {
 public:
  static constexpr const char* kName = "PointwiseConv";
  static constexpr const char* kInputs[] = {OCTAVO_PART_NAMES, "x_scale", "x_zero", OCTAVO_WEIGHT_NAMES,
                                            OCTAVO_OPERAND_NAMES};
  static constexpr Product kProduct = Product::kInt8Weights;
  enum Input : uint8_t { kScale = 2 * kMostParts, kZero, kWeight, kOperands = kWeight + Int8Weights::kInputCount };

  explicit PointwiseConv(Attributes& attributes)
      : has_prologue_(read_epilogues(attributes, epilogues_, 2) == 2),
        depth_(attributes.integer("depth", 1, kMaxSize)) {
    attributes.integers("columns", &columns_, 1, 1, 1, kMaxSize);
    if (epilogue().unbound.store == Store::kSums) attributes.report(fail("this operator cannot store sums"));
    if (has_prologue_ && epilogues_[0].type() != Type::kUint8) attributes.report(fail("a prologue must quantize"));
    if (has_prologue_ && epilogues_[0].table != NodeEpilogue::kNone) attributes.report(fail("a prologue has no table"));
    epilogues_[0].is_gate = has_prologue_;  // It makes no output.
  }

  Status run(Call& call) const {
    Int8Weights weights;
    BoundEpilogue prologue, output;
    OCTAVO_TRY(check_parts(call));
    OCTAVO_TRY(call.expect_one(kScale, Type::kFloat));
    OCTAVO_TRY(call.expect_one(kZero, Type::kUint8));
    OCTAVO_TRY(weights.bind(call, kWeight, ceil_div(columns_, kPanel), ceil_div(depth_, kQuad), true));
    const Shape& shape = call[0].shape;
    if (has_prologue_) OCTAVO_TRY(prologue.bind(call, epilogues_[0], kOperands, 0, shape.with_last(depth_)));
    OCTAVO_TRY(output.bind(call, epilogue(), kOperands, 0, shape.with_last(columns_)));
    const Index rows = shape.rows();
    if (rows == 0) return {};

    weights.screen(call);
    const RegionSize region = choose_gathered_regions(call, {rows, columns_, depth_});
    const Index across = ceil_div(columns_, region.columns), stride = round_up(depth_, kQuad);
    call.for_tasks(ceil_div(rows, region.rows) * across, [&](Index task) {
      const Index row = task / across * region.rows, height = min_of(region.rows, rows - row);
      const Index column = task % across * region.columns;
      Lease scratch;
      auto* codes = scratch.take<uint8_t>(call, height * stride);
      if (!codes) return;
      Index at = 0;
      for (int i = 0; i < kScale && call[i]; i += 2) {
        const Index width = call[i].shape.from_end(0);
        if (width > 0) move_rows(call, call[i], call[i + 1], row * width, width, height, width, codes + at, stride);
        at += width;
      }
      Grid grid{*call[kScale].as<float>(), *call[kZero].as<uint8_t>(), 0, 255};
      if (has_prologue_) {
        if (!run_prologue(call, prologue, grid, row, height, codes, stride)) return;
        grid = epilogues_[0].unbound.grid;
      }
      Int8Product product{};
      int32_t sums[kMostRegionRows];
      product.left = {codes, stride, nullptr, kOneSegment, 1, depth_};
      product.scale = grid.scale;
      product.zero = grid.zero;
      if (weights.has_zeros()) {
        call.kernels.sum_rows(product.left, height, sums);
        product.row_sums = sums;
      }
      call.kernels.int8_gemm(weights.times(product, column), output.at(row, column), height,
                             min_of(region.columns, columns_ - column));
    });
    return {};
  }

 private:
  [[nodiscard]] const NodeEpilogue& epilogue() const { return epilogues_[has_prologue_ ? 1 : 0]; }

  Status check_parts(const Call& call) const {
    Index channels = 0;
    OCTAVO_TRY(call.expect(0, Type::kUint8));
    OCTAVO_TRY(call.expect_rank(0, 1));
    for (int i = 0; i < kScale && call[i]; i += 2) {
      const Index width = min_of(call[i].shape.from_end(0), kMaxSize);
      OCTAVO_TRY(call.expect(i, Type::kUint8, call[0].shape.with_last(width)));
      OCTAVO_TRY(call.allow(i + 1, Type::kUint8, {256}));
      channels += width;
    }
    return channels == depth_ ? Status{}
                              : fail("the parts have ", channels, " channels, but the weights take ", depth_);
  }

  // Overwrites the codes, which are on `grid`. False if there is no memory.
  bool run_prologue(Call& call, const BoundEpilogue& prologue, Grid grid, Index first, Index rows, uint8_t* codes,
                    Index stride) const {
    Lease scratch;
    auto* values = scratch.take<float>(call, round_up(depth_, kPanel));
    for (Index row = 0; values && row < rows; ++row) {
      Epilogue steps = prologue.at(first + row, 0);
      steps.out = codes + row * stride;
      call.kernels.dequantize(codes + row * stride, depth_, grid, 0, values);
      call.kernels.finish_row(values, depth_, steps);
    }
    return values != nullptr;
  }

  NodeEpilogue epilogues_[2];
  bool has_prologue_;
  Index depth_, columns_ = 1;
};

}  // namespace

extern constinit const OperatorDefinition kPointwiseConv = define_operator<PointwiseConv>();

}  // namespace octavo
