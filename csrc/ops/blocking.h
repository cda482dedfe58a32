// Cuts a matrix product into tasks. The host does not say how many threads it has, so only sizes decide.
#pragma once

#include "ops/tensor.h"

namespace octavo {

constexpr Index kMostBlockRows = 576;

struct Blocking {
  Index rows, columns;  // Of a task. The last one in each direction is smaller.
};

// `depth_bytes` is the size of a row of the left side, which also measures the work for one result.
inline Blocking choose_blocking(Index rows, Index depth_bytes) {
  constexpr Index kRowUnit = 24;                   // Every tile's height divides it.
  constexpr Index kColumnUnit = 64;                // The widest tile.
  constexpr Index kLeftBytes = Index{256} * 1024;  // The left block stays in L2 while the weights pass through.
  constexpr Index kTaskWork = Index{1} << 21;      // About 10 microseconds.
  const Index depth = max_of(depth_bytes, 64);     // Below this, storing the result is the work.
  // With fewer rows, fetching the weights would take as long as using them.
  const Index most = max_of(144, min_of(kLeftBytes / depth, kMostBlockRows));
  const Index block_rows = min_of(round_up(ceil_div(rows, ceil_div(rows, most)), kRowUnit), rows);
  return {block_rows, round_up(ceil_div(kTaskWork, max_of(block_rows, 8) * depth), kColumnUnit)};
}

}  // namespace octavo
