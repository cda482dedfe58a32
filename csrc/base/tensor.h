// Views of a host's tensors. They are always dense and in row-major order.
#pragma once

#include <initializer_list>

#include "base/limits.h"

namespace octavo {

// Numbered as in ONNX, so that a host can pass on any other type for the operator to refuse.
enum class Type : uint8_t {
  kAbsent = 0,
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kHalf = 10
};

struct Shape {
  int rank = 0;
  Index dims[kMaxRank] = {};

  Shape() = default;
  Shape(std::initializer_list<Index> list) {
    for (const Index dim : list) dims[rank++] = dim;
  }

  Index operator[](int axis) const { return dims[axis]; }
  // The elements spanned by axes [first, end).
  [[nodiscard]] Index span(int first, int end) const;
  [[nodiscard]] Index size() const { return span(0, rank); }
  // Counts from the last axis, which is 0. Axes that are not there have size 1, as in broadcasting.
  [[nodiscard]] Index from_end(int i) const { return i < rank ? dims[rank - 1 - i] : 1; }
  [[nodiscard]] Index rows() const { return span(0, rank - 1); }
  [[nodiscard]] Shape with_last(Index dim) const;
  [[nodiscard]] Shape leading(int count) const;
  bool operator==(const Shape& other) const;
};

struct Tensor {
  Type type = Type::kAbsent;
  Shape shape;
  const void* data = nullptr;

  explicit operator bool() const { return type != Type::kAbsent; }
  template <class T>
  [[nodiscard]] const T* as() const {
    return static_cast<const T*>(data);
  }
};

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }
constexpr Index min_of(Index a, Index b) { return a < b ? a : b; }
constexpr Index max_of(Index a, Index b) { return a > b ? a : b; }
constexpr Index size_of(Type type) {
  return type == Type::kInt64 ? 8 : type == Type::kFloat || type == Type::kInt32 ? 4 : type == Type::kHalf ? 2 : 1;
}

// The product plus `slack`, or -1 if the product is too large for any memory. A request for -1 items of scratch fails,
// so the result can be passed on unchecked.
Index checked_product(std::initializer_list<Index> factors, Index slack = 0);

// NumPy's rule. False if the shapes do not fit.
bool broadcast(const Shape& a, const Shape& b, Shape& result);
bool broadcasts_to(const Shape& from, const Shape& to);
// Which element of a tensor of shape `from` lands at `index` when it is broadcast to `to`.
Index broadcast_source(const Shape& from, const Shape& to, Index index);
// Writes some rows of the tensor, broadcast to `to`, to their places in `out`. `to` must not be empty.
void expand(const Tensor& tensor, const Shape& to, Index first, Index rows, void* out);

}  // namespace octavo
