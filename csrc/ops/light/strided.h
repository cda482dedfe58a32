// One loop over the elements of a dense result, whose sources may be broadcast, sliced or transposed.
#pragma once

#include "ops/core/operator.h"

namespace octavo::light {

// For each axis of the result, the distance in elements between neighbours in a source.
struct Strides {
  Index of[kMaxRank] = {};
};

// Those of a dense tensor that is broadcast to `rank` axes.
inline Strides broadcast_strides(const Shape& shape, int rank) {
  Strides strides;
  for (int i = 0; i < shape.rank; ++i) {
    if (shape.from_end(i) != 1) strides.of[rank - 1 - i] = shape.span(shape.rank - i, shape.rank);
  }
  return strides;
}

constexpr int kMostSources = 3;

// Adjacent elements of the result. Element `at + i` comes from element `from[s] + i * stride[s]` of source s.
struct Run {
  Index at, count;
  Index from[kMostSources], stride[kMostSources];
};

class StridedLoop {
 public:
  StridedLoop(const Shape& result, std::initializer_list<Strides> sources);

  template <class Body>
  void run(Call& call, const Body& body) const {
    run_erased(call, [](const void* context, const Run& run) { (*static_cast<const Body*>(context))(run); }, &body);
  }

 private:
  using Erased = void (*)(const void* context, const Run& run);
  void run_erased(Call& call, Erased body, const void* context) const;

  Shape shape_;  // From the last axis to the first, with neighbours merged wherever every source allows it.
  Strides strides_[kMostSources];
};

// Makes an output of `shape` from the elements of `source`, starting at element `first`.
Status output_strided(Call& call, int output, const Tensor& source, Index first, const Shape& shape,
                      const Strides& strides);

}  // namespace octavo::light
