#include "base/tensor.h"

namespace octavo {

Index Shape::span(int first, int end) const {
  // An empty tensor's other sizes are not bounded by memory, so their product may wrap before it meets the 0.
  size_t product = 1;
  for (int axis = first; axis < end; ++axis) product *= static_cast<size_t>(dims[axis]);
  return static_cast<Index>(product);
}

Shape Shape::with_last(Index dim) const {
  Shape result = *this;
  if (rank == 0) result.rank = 1;
  result.dims[result.rank - 1] = dim;
  return result;
}

Shape Shape::leading(int count) const {
  Shape result = *this;
  result.rank = count > 0 ? count : 0;
  return result;
}

bool Shape::operator==(const Shape& other) const {
  bool same = rank == other.rank;
  for (int axis = 0; same && axis < rank; ++axis) same = dims[axis] == other.dims[axis];
  return same;
}

Index checked_product(std::initializer_list<Index> factors, Index slack) {
  constexpr Index kMost = PTRDIFF_MAX / (sizeof(Index) > 4 ? 1024 : 2);
  Index product = 1;
  for (const Index factor : factors) {
    if (__builtin_mul_overflow(product, factor, &product) || product > kMost) return -1;
  }
  return product + slack;
}

bool broadcast(const Shape& a, const Shape& b, Shape& result) {
  Shape both;
  both.rank = a.rank > b.rank ? a.rank : b.rank;
  for (int i = 0; i < both.rank; ++i) {
    const Index x = a.from_end(i), y = b.from_end(i);
    if (x != y && x != 1 && y != 1) return false;
    both.dims[both.rank - 1 - i] = x == 1 ? y : x;
  }
  result = both;
  return true;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  Shape both;
  return broadcast(from, to, both) && both == to;
}

Index broadcast_source(const Shape& from, const Shape& to, Index index) {
  Index source = 0, stride = 1;
  for (int i = 0; i < from.rank; ++i) {
    if (from.from_end(i) != 1) source += index % to.from_end(i) * stride;
    index /= to.from_end(i);
    stride *= from.from_end(i);
  }
  return source;
}

void expand(const Tensor& tensor, const Shape& to, Index first, Index rows, void* out) {
  const Index item = size_of(tensor.type), bytes = to.from_end(0) * item, own = tensor.shape.from_end(0) * item;
  for (Index row = first; row < first + rows; ++row) {
    char* line = static_cast<char*>(out) + row * bytes;
    __builtin_memcpy(line, tensor.as<char>() + broadcast_source(tensor.shape, to, row * to.from_end(0)) * item, own);
    for (Index done = own; done < bytes; done *= 2) __builtin_memcpy(line + done, line, min_of(done, bytes - done));
  }
}

}  // namespace octavo
