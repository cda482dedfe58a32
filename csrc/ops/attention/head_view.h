// A tensor seen as [batch, head, token, depth] through strides, so that no Transpose has to copy it.
#pragma once

#include "ops/core/operator.h"

namespace octavo {

enum HeadAxis : uint8_t { kBatch, kHead, kToken, kDepth, kHeadAxes };

struct HeadView {
  const char* data = nullptr;
  Index item = 0;
  Index sizes[kHeadAxes] = {1, 1, 1, 1};
  Index strides[kHeadAxes] = {};  // 0 along an axis of size 1, which broadcasts.

  // The last axes of a tensor, in order.
  static HeadView of(const Tensor& tensor) {
    HeadView view{tensor.as<char>(), size_of(tensor.type)};
    for (int axis = kDepth, own = tensor.shape.rank - 1; axis >= 0 && own >= 0; --axis, --own)
      view.adopt(axis, tensor.shape, own);
    return view;
  }
  void adopt(int axis, const Shape& shape, int own) {
    sizes[axis] = shape[own];
    strides[axis] = shape[own] == 1 ? 0 : shape.span(own + 1, shape.rank);
  }

  template <class T>
  [[nodiscard]] const T* at(Index batch, Index head, Index token, Index depth = 0) const {
    const Index offset =
        batch * strides[kBatch] + head * strides[kHead] + token * strides[kToken] + depth * strides[kDepth];
    return data ? reinterpret_cast<const T*>(data + offset * item) : nullptr;
  }
};

// An attribute that makes a view: the tensor's axis for each of the four, or -1 where it has none. Two more numbers, an
// axis and an index on it, pick one of several tensors that are stacked, as a packed projection's are.
class ViewRecipe {
 public:
  ViewRecipe(Attributes& attributes, const char* name) {
    const int count = attributes.integers(name, numbers_, kHeadAxes, kHeadAxes + 2, -1, kMaxSize);
    unsigned seen = 0;
    for (int i = 0; i <= kHeadAxes; ++i) {
      if (numbers_[i] < 0) continue;
      seen |= 1U << min_of(numbers_[i], kMaxRank);
      ++rank_;
    }
    if (count == kHeadAxes + 1 || seen + 1 != 1U << rank_ || numbers_[kToken] < 0 || numbers_[kDepth] < 0 ||
        numbers_[kIndex] < 0) {
      attributes.report(fail("attribute '", name, "' must name each axis of its input once"));
    }
  }

  Status apply(const Call& call, int input, HeadView& view) const {
    OCTAVO_TRY(call.expect(input, Type::kFloat));
    OCTAVO_TRY(call.expect_rank(input, rank_, rank_));
    const Shape& shape = call[input].shape;
    view = {call[input].as<char>(), sizeof(float)};
    for (int axis = 0; axis < kHeadAxes; ++axis) {
      if (numbers_[axis] >= 0) view.adopt(axis, shape, static_cast<int>(numbers_[axis]));
    }
    if (const auto picked = static_cast<int>(numbers_[kPicked]); picked >= 0) {
      if (numbers_[kIndex] >= shape[picked])
        return fail(call.name(input), " of shape ", shape, " has no part ", numbers_[kIndex]);
      if (shape.size() > 0) view.data += numbers_[kIndex] * shape.span(picked + 1, shape.rank) * view.item;
    }
    return {};
  }

 private:
  static constexpr int kPicked = kHeadAxes, kIndex = kHeadAxes + 1;
  Index numbers_[kHeadAxes + 2] = {0, 0, 0, 0, -1, 0};
  int rank_ = 0;
};

}  // namespace octavo
