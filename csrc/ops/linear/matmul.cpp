// MatMul: a product of two activations, both float or both 8-bit, with NumPy's broadcasting.
//
// Each task packs the columns of `b` that it needs. Where one `b` serves a whole batch, the batch folds into the rows.
#include "ops/core/node_epilogue.h"
#include "ops/core/regions.h"
#include "ops/linear/packed_codes.h"
#include "ops/quantize/code_matrix.h"

namespace octavo {
namespace {

class MatMul {
 public:
  static constexpr const char* kName = "MatMul";
  static constexpr const char* kInputs[] = {"a", "a_scale", "a_zero", "b", "b_scale", "b_zero", OCTAVO_OPERAND_NAMES};
  static constexpr Product kProduct = Product::kActivations;
  enum Input : uint8_t { kA, kAScale, kAZero, kB, kBScale, kBZero, kOperands };

  explicit MatMul(Attributes& attributes)
      : epilogue_(read_epilogue(attributes)), transposed_(attributes.flag("transpose_b")) {}

  Status run(Call& call) const {
    OCTAVO_TRY(call[kB].type == Type::kFloat ? call.expect(kA, Type::kFloat) : check_codes(call));
    OCTAVO_TRY(call.expect_rank(kA, 2));
    OCTAVO_TRY(call.expect_rank(kB, 2));
    const Shape &a = call[kA].shape, &b = call[kB].shape;
    const Shape a_batch = a.leading(a.rank - 2), b_batch = b.leading(b.rank - 2);
    const Index depth = a.from_end(0), columns = b.from_end(transposed_ ? 1 : 0);
    Shape batch;
    if (b.from_end(transposed_ ? 0 : 1) != depth || !broadcast(a_batch, b_batch, batch)) {
      return fail("a has shape ", a, ", which cannot be multiplied by b of shape ", b);
    }
    Shape shape = batch;
    shape.dims[shape.rank++] = a.from_end(1);
    shape.dims[shape.rank++] = columns;
    BoundEpilogue output;
    OCTAVO_TRY(output.bind(call, epilogue_, kOperands, 0, shape));
    if (shape.size() == 0) return {};

    Lease dequantized[2];
    if (call[kB].type != Type::kFloat && depth > kDeepestExactSum &&
        !(dequantize(call, kA, dequantized[0]) && dequantize(call, kB, dequantized[1]))) {
      return {};
    }
    const bool is_float = call[kB].type == Type::kFloat;
    CodeMatrix left;
    const int b_zero = is_float ? 0 : unsigned_zero(call, kBZero, call[kB].type) - 128;
    if (!is_float && !left.prepare(call, kA, b_zero != 0)) return {};

    const bool folds = b_batch.size() == 1;
    const Index rows = folds ? a.rows() : a.from_end(1), item = size_of(call[kB].type);
    const Index matrices = folds ? 1 : batch.size();
    RegionSize region = choose_regions(call, {rows, columns, depth * item, matrices});
    // Packing costs as much as a few dozen rows, so regions are made taller, as long as every thread still has work.
    const Index tasks = matrices * ceil_div(rows, region.rows) * ceil_div(columns, region.columns);
    region.rows = min_of(rows, region.rows * min_of(4, ceil_div(tasks, Index{4} * call.host.threads())));
    const Index down = ceil_div(rows, region.rows), across = ceil_div(columns, region.columns);
    call.for_tasks(matrices * down * across, [&](Index task) {
      const Index matrix = task / (down * across), row = task / across % down * region.rows;
      const Index column = task % across * region.columns, height = min_of(region.rows, rows - row);
      const Index a_row = (folds ? 0 : broadcast_source(a_batch, batch, matrix) * rows) + row;
      const Index depth_stride = transposed_ ? 1 : columns, column_stride = transposed_ ? depth : 1;
      const Index b_start = broadcast_source(b_batch, batch, matrix) * depth * columns + column * column_stride;
      const Unpacked right{call[kB].as<char>() + b_start * item, depth, min_of(region.columns, columns - column),
                           depth_stride, column_stride};
      const Epilogue epilogue = output.at(matrix * rows + row, column);
      if (is_float) return multiply_floats(call, call[kA].as<float>() + a_row * depth, height, right, epilogue);
      PackedCodes packed;
      if (packed.pack(call, right, call[kB].type == Type::kUint8, *call[kBScale].as<float>(), b_zero))
        call.kernels.int8_gemm(packed.times(left.from_row(a_row)), epilogue, height, right.columns);
    });
    return {};
  }

 private:
  static Status check_codes(const Call& call) {
    OCTAVO_TRY(CodeMatrix::check(call, kA, true));
    OCTAVO_TRY(call.expect_codes(kB));
    OCTAVO_TRY(call.expect_one(kBScale, Type::kFloat));
    return call[kBZero] ? call.expect_one(kBZero, call[kB].type) : Status{};
  }

  // Replaces an input by its floats. False if there is no memory.
  static bool dequantize(Call& call, int input, Lease& scratch) {
    Tensor& x = call.inputs[input];
    if (x.type == Type::kFloat) return true;
    auto* floats = scratch.take<float>(call, x.shape.size());
    if (!floats) return false;
    const Index width = x.shape.from_end(0);
    const auto of_row = [&](int part, Index row) { return call[input + part].shape.size() > 1 ? row : 0; };
    for (Index row = 0; row < x.shape.rows(); ++row) {
      const Grid grid{call[input + 1].as<float>()[of_row(1, row)],
                      unsigned_zero(call, input + 2, x.type, of_row(2, row)), 0, 255};
      call.kernels.dequantize(x.as<uint8_t>() + row * width, width, grid, flip_for(x.type), floats + row * width);
    }
    x.type = Type::kFloat;
    x.data = floats;
    return true;
  }

  static void multiply_floats(Call& call, const float* left, Index rows, const Unpacked& right,
                              const Epilogue& epilogue) {
    FloatProduct product{left,        right.depth, static_cast<const float*>(right.data), right.depth_stride, kPanel,
                         right.depth, nullptr};
    Lease scratch;
    // One tile of rows reads each element once, so a copy would only double the traffic.
    const bool in_place = rows <= call.kernels.tile_rows && right.column_stride == 1 && right.columns % kPanel == 0;
    if (!in_place) {
      auto* packed = scratch.take<float>(call, round_up(right.columns, kPanel) * right.depth);
      if (!packed) return;
      call.kernels.pack_float(right, packed);
      product = {left, right.depth, packed, kPanel, right.depth * kPanel, right.depth, nullptr};
    }
    call.kernels.float_gemm(product, epilogue, rows, right.columns);
  }

  NodeEpilogue epilogue_;
  bool transposed_;
};

}  // namespace

extern constinit const OperatorDefinition kMatMul = define_operator<MatMul>();

}  // namespace octavo
