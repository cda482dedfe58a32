// The dynamic grid of a whole tensor, found on all threads.
#pragma once

#include "ops/core/operator.h"

namespace octavo {

inline Grid fit_tensor(Call& call, const float* x, Index total) {
  constexpr Index kMostTasks = 128;
  const Index grain = max_of(2 * kTaskElements, ceil_div(total, kMostTasks));
  float extremes[2 * kMostTasks];
  call.for_ranges(total, grain, [&](Index start, Index count) {
    const Range range = call.kernels.find_range(x + start, count);
    extremes[2 * (start / grain)] = range.low;
    extremes[2 * (start / grain) + 1] = range.high;
  });
  return call.kernels.fit_grid(call.kernels.find_range(extremes, 2 * ceil_div(total, grain)));
}

}  // namespace octavo
