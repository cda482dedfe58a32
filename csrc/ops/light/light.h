// Light operators: the ONNX nodes around a model's heavy ones, which only move, compare or combine elements.
//
// Only web plans have them, where they save the download of onnxruntime-web. They follow ONNX's newest opset, and
// python/octavo/web/light.py brings older nodes to that form.
#pragma once

#include "ops/core/axes.h"

namespace octavo::light {

// Each list ends with one that has no name.
extern const OperatorDefinition kArithmeticOperators[], kMovingOperators[], kPickingOperators[];

inline Status expect_integers(const Call& call, int input) {
  return call[input].type == Type::kInt32 ? Status{} : call.expect(input, Type::kInt64);
}
inline int64_t integer_at(const Tensor& tensor, Index at) {
  return tensor.type == Type::kInt32 ? tensor.as<int32_t>()[at] : tensor.as<int64_t>()[at];
}

// Adds an axis at the end.
inline Status append_axis(Shape& shape, int64_t size) {
  if (shape.rank == kMaxRank) return fail("the result would have more than ", kMaxRank, " axes");
  if (size < 0 || size > INT32_MAX) return fail("a size must be from 0 to 2^31 - 1, not ", size);
  shape.dims[shape.rank++] = static_cast<Index>(size);
  return {};
}

// Calls use(T{}), where T is an integer as wide as an element of the type.
template <class Use>
void with_width(Type type, const Use& use) {
  if (size_of(type) == 8) return use(int64_t{});
  if (size_of(type) == 4) return use(int32_t{});
  use(uint8_t{});
}

}  // namespace octavo::light
