#include "ops/core/axes.h"

namespace octavo {

Status find_axis(const Shape& shape, int64_t wanted, int& axis) {
  if (wanted < -shape.rank || wanted >= shape.rank) return fail("axis ", wanted, " is not an axis of shape ", shape);
  axis = static_cast<int>(wanted < 0 ? wanted + shape.rank : wanted);
  return {};
}

Status concatenate_shapes(const Call& call, int parts, int spacing, int64_t wanted, int& axis, Shape& result) {
  const int end = parts * spacing;
  // The other axes are those of the first part that has elements, or else of the first part.
  result = call[0].shape;
  for (int i = 0; i < end; i += spacing) {
    if (result.size() == 0 && call[i].shape.size() > 0) result = call[i].shape;
  }
  OCTAVO_TRY(find_axis(result, wanted, axis));
  Index total = 0;
  for (int i = 0; i < end; i += spacing) {
    OCTAVO_TRY(call.expect_rank(i, result.rank, result.rank));
    if (__builtin_add_overflow(total, call[i].shape[axis], &total)) return fail("the result would be too large");
  }
  result.dims[axis] = total;
  for (int i = 0; i < end; i += spacing) {
    Shape share = result;
    share.dims[axis] = call[i].shape[axis];
    // As in onnxruntime, a part that adds no elements may have any other sizes, as a placeholder for a cache does.
    if (share.size() > 0 || call[i].shape.size() > 0) OCTAVO_TRY(call.expect(i, call[i].type, share));
  }
  return {};
}

}  // namespace octavo
