#include "ops/quantize/code_matrix.h"

namespace octavo {
namespace {

Status check_grid_part(const Call& call, int index, Type type, const Shape& x) {
  OCTAVO_TRY(call.expect(index, type));
  const Shape& shape = call[index].shape;
  if (shape.size() == 1 || shape == x.with_last(1) || shape == x.leading(x.rank - 1)) return {};
  return fail(call.name(index), " must be one value or one for each row, ", x.with_last(1), ", not of shape ", shape);
}

// Rows a multiple of 1 KB apart would share L1 sets.
Index padded_stride(Index depth) {
  const Index stride = round_up(depth, depth < 64 ? kQuad : 64);
  return stride % 1024 == 0 ? stride + 64 : stride;
}

}  // namespace

int unsigned_zero(const Call& call, int index, Type codes, Index element) {
  return (call[index] ? call[index].as<uint8_t>()[element] : 0) ^ flip_for(codes);
}

Status CodeMatrix::check(const Call& call, int first, bool needs_scale) {
  const Tensor& x = call[first];
  if (needs_scale && !call[first + 1] && !call[first + 2]) return call.expect(first, Type::kFloat);
  OCTAVO_TRY(call.expect_codes(first));
  if (needs_scale || call[first + 1]) OCTAVO_TRY(check_grid_part(call, first + 1, Type::kFloat, x.shape));
  return call[first + 2] ? check_grid_part(call, first + 2, x.type, x.shape) : Status{};
}

bool CodeMatrix::read_grids(Call& call, int first, Index rows) {
  const Tensor &x = call[first], &scale = call[first + 1], &zero = call[first + 2];
  const bool scale_by_row = scale && scale.shape.size() != 1, zero_by_row = zero && zero.shape.size() != 1;
  if (!scale_by_row && !zero_by_row) {
    product_.scale = scale ? *scale.as<float>() : 1;
    product_.zero = unsigned_zero(call, first + 2, x.type);
    return true;
  }
  auto* scales = scales_.take<float>(call, rows);
  auto* zeros = zeros_.take<uint8_t>(call, rows);
  if (!scales || !zeros) return false;
  for (Index row = 0; row < rows; ++row) {
    scales[row] = scale ? scale.as<float>()[scale_by_row ? row : 0] : 1;
    zeros[row] = static_cast<uint8_t>(unsigned_zero(call, first + 2, x.type, zero_by_row ? row : 0));
  }
  product_.row_scales = scales;
  product_.row_zeros = zeros;
  return true;
}

bool CodeMatrix::prepare(Call& call, int first, bool needs_sums, const Outliers& outliers) {
  const Tensor& x = call[first];
  const Index rows = x.shape.rows(), depth = x.shape.from_end(0);
  const bool is_float = x.type == Type::kFloat, in_place = x.type == Type::kUint8 && depth % kQuad == 0;
  const Index stride = in_place ? depth : padded_stride(depth);
  uint8_t* codes = in_place ? nullptr : codes_.take<uint8_t>(call, rows * stride);
  float* scales = is_float ? scales_.take<float>(call, rows) : nullptr;
  uint8_t* zeros = is_float ? zeros_.take<uint8_t>(call, rows) : nullptr;
  int32_t* sums = needs_sums ? sums_.take<int32_t>(call, rows) : nullptr;
  if ((!in_place && !codes) || (is_float && !(scales && zeros)) || (needs_sums && !sums)) return false;

  product_.left = {in_place ? x.as<uint8_t>() : codes, stride, nullptr, kOneSegment, 1, depth};
  product_.row_scales = scales;
  product_.row_zeros = zeros;
  product_.row_sums = sums;
  if (!is_float && !read_grids(call, first, rows)) return false;
  if (in_place && !needs_sums) return true;

  call.for_rows(rows, rows_per_task(depth), [&](Index row, Index count) {
    if (is_float) {
      outliers.take(call, x.as<float>(), row, count, [&](const float* values, Index at, Index run) {
        call.kernels.quantize_rows(values, run, depth, codes + at * stride, stride, scales + at, zeros + at);
      });
    } else if (!in_place) {
      call.kernels.copy_codes(x.as<uint8_t>() + row * depth, depth, count, depth, flip_for(x.type),
                              codes + row * stride, stride);
    }
    if (sums) call.kernels.sum_rows(from_row(row).left, count, sums + row);
  });
  return true;
}

Int8Product CodeMatrix::from_row(Index row) const {
  Int8Product product = product_;
  product.left.codes += row * product.left.stride;
  if (product.row_scales) {
    product.row_scales += row;
    product.row_zeros += row;
  }
  if (product.row_sums) product.row_sums += row;
  return product;
}

}  // namespace octavo
