// GatherColumns: columns of a packed weight, as rows of floats. A model whose embedding is also its last layer's weight
// then stores that once.
#include "ops/linear/blocks.h"

namespace octavo {
namespace {

class GatherColumns {
 public:
  static constexpr const char* kName = "GatherColumns";
  static constexpr const char* kInputs[] = {"indices", "weight", "weight_scale", "weight_zero"};
  enum Input : uint8_t { kIndices, kWeight };

  explicit GatherColumns(Attributes& attributes)
      : depth_(attributes.integer("depth", 0, kMaxSize)),
        has_blocks_(attributes.integer("bits", 4, 8, 0) != 0),
        zeroes_outside_(attributes.flag("zeroes_outside")) {
    attributes.integers("columns", &columns_, 1, 1, 0, kMaxSize);
    if (has_blocks_) format_ = BlockFormat(attributes);
  }

  Status run(Call& call) const {
    const Tensor& indices = call[kIndices];
    if (indices.type != Type::kInt32) OCTAVO_TRY(call.expect(kIndices, Type::kInt64));
    OCTAVO_TRY(call.expect_rank(kIndices, 0, kMaxRank - 1));
    const Index panels = ceil_div(columns_, kPanel), count = indices.shape.size();
    OCTAVO_TRY(has_blocks_ ? format_.check(call, panels, padded_depth())
                           : call.expect(kWeight, Type::kFloat, {panels, depth_, kPanel}));
    const auto index = [&](Index i) {
      return indices.type == Type::kInt32 ? indices.as<int32_t>()[i] : indices.as<int64_t>()[i];
    };
    const auto is_outside = [&](Index i) { return index(i) < -columns_ || index(i) >= columns_; };
    for (Index i = 0; !zeroes_outside_ && i < count; ++i) {
      if (is_outside(i)) return fail("index ", index(i), " is beyond the table, which has ", columns_, " rows");
    }
    Shape shape = indices.shape;
    shape.dims[shape.rank++] = depth_;
    float* y = nullptr;
    OCTAVO_TRY(call.output(0, Type::kFloat, shape, y));
    call.for_rows(depth_ > 0 ? count : 0, rows_per_task(4 * depth_), [&](Index first, Index rows) {
      for (Index i = first; i < first + rows; ++i) {
        if (is_outside(i)) {
          __builtin_memset(y + i * depth_, 0, depth_ * sizeof(float));
        } else {
          const auto column = static_cast<Index>(index(i) < 0 ? index(i) + columns_ : index(i));
          has_blocks_ ? dequantize(call, column, y + i * depth_) : copy(call, column, y + i * depth_);
        }
      }
    });
    return {};
  }

 private:
  [[nodiscard]] Index padded_depth() const { return round_up(depth_, format_.activation_block()); }

  void copy(const Call& call, Index column, float* row) const {
    const float* from = call[kWeight].as<float>() + column / kPanel * kPanel * depth_ + column % kPanel;
    for (Index k = 0; k < depth_; ++k) row[k] = from[k * kPanel];
  }

  void dequantize(const Call& call, Index column, float* row) const {
    const Index lane = column % kPanel;
    const BlockWeights w = format_.weights(call, padded_depth(), column - lane);
    const int nibbles = w.bits == 4 ? 1 : 0;
    for (Index start = 0, grid = lane; start < depth_; start += w.block, grid += kPanel) {
      const int zero = w.zeros ? w.zeros[grid] : 1 << (w.bits - 1);
      for (Index k = start; k < min_of(depth_, start + w.block); ++k) {
        const Index quad = k / kQuad;
        const int byte = w.codes[((quad >> nibbles) * kPanel + lane) * kQuad + k % kQuad];
        const int code = nibbles ? byte >> (quad % 2 * 4) & 15 : byte ^ 0x80;
        row[k] = static_cast<float>(code - zero) * w.scales[grid];
      }
    }
  }

  Index depth_, columns_ = 0;
  bool has_blocks_, zeroes_outside_;
  BlockFormat format_;
};

}  // namespace

extern constinit const OperatorDefinition kGatherColumns = define_operator<GatherColumns>();

}  // namespace octavo
