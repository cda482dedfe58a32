#include "ops/core/blocking.h"

namespace octavo {
namespace {

constexpr Index kColumnUnit = 64;  // The widest tile.
constexpr Index kTileRows = 6;
constexpr Index kRowUnit = 24;                     // Every tile's height divides it.
constexpr Index kRowsForAFetch = 144;              // With fewer, fetching the weights would take as long as using them.
constexpr Index kWeightBytes = Index{512} * 1024;  // They stay in L2.
constexpr Index kTaskWork = Index{1} << 21;        // About 10 microseconds.

// Below these sizes, the work is to store the results and to fetch the weights.
Index depth_of(const ProductSize& size) { return max_of(size.depth_bytes, 64); }
Index column_work(const ProductSize& size, Index rows) { return max_of(rows, 8) * depth_of(size); }

// Whether each thread takes rows of its own. It then reads what it wrote in the layer before, which costs far less than
// fetching it from another core, but it needs all of the weights.
bool shares_rows(const ProductSize& size, Index threads) {
  const Index rows = size.rows / threads;
  return size.count == 1 && rows >= kRowUnit &&
         size.depth_bytes * size.columns / (size.depth_bytes + size.columns) / 8 <= rows;
}

Index block_rows(const ProductSize& size, Index threads) {
  constexpr Index kLeftBytes = Index{256} * 1024;  // The left block stays in L2 while the weights pass through.
  const Index most = max_of(kRowsForAFetch, min_of(kLeftBytes / depth_of(size), kMostBlockRows));
  const Index blocks = ceil_div(size.rows, most);
  if (threads > 1 && shares_rows(size, threads)) return ceil_div(size.rows, round_up(blocks, threads));
  return min_of(round_up(ceil_div(size.rows, blocks), kRowUnit), size.rows);
}

Blocking by_size(const ProductSize& size, Index threads) {
  const Index rows = block_rows(size, threads);
  return {rows, round_up(min_of(size.columns, ceil_div(kTaskWork, column_work(size, rows))), kColumnUnit)};
}

Blocking whole_rows(const ProductSize& size) {
  const Index columns = round_up(min_of(size.columns, kWeightBytes / depth_of(size)), kColumnUnit);
  // Only the float kernel goes along the rows of a taller block.
  if (size.is_int8) return {min_of(kTileRows, size.rows), columns};
  const Index rows = columns < size.columns ? kRowsForAFetch : ceil_div(kTaskWork, columns * depth_of(size));
  return {min_of(round_up(rows, kRowUnit), size.rows), columns};
}

// Each task prepares its rows again, so it takes as many columns as the threads and the cache allow.
// One thread still gets two tasks, by which a host that only estimates their number can notice a second.
Index widened_columns(const ProductSize& size, const Blocking& blocking, Index threads) {
  const Index tasks = threads == 1 ? 2 : 4 * threads;
  const Index across = max_of(ceil_div(tasks, size.count * ceil_div(size.rows, blocking.rows)),
                              ceil_div(size.columns, max_of(1, kWeightBytes / depth_of(size))));
  return max_of(blocking.columns, round_up(ceil_div(size.columns, across), kColumnUnit));
}

// Whether the threads would idle for more than an eighth of the time.
bool is_uneven(const ProductSize& size, const Blocking& blocking, Index threads) {
  const Index tasks = size.count * ceil_div(size.rows, blocking.rows) * ceil_div(size.columns, blocking.columns);
  if (tasks >= 4 * threads) return false;
  const Index busiest = ceil_div(tasks, threads) * blocking.rows * min_of(blocking.columns, size.columns);
  return 7 * busiest * threads > 8 * size.count * size.rows * size.columns;
}

}  // namespace

Blocking choose_blocking(const Call& call, const ProductSize& size) {
  if (size.rows <= kMostBlockRows && size.columns < kTaskWork / column_work(size, size.rows))
    return {size.rows, round_up(size.columns, kColumnUnit)};  // So little work that the divisions below would show.
  const Index threads = call.host.threads();
  Blocking blocking = size.by_rows ? whole_rows(size) : by_size(size, threads);
  if (size.is_int8 && call.kernels.prepares_rows) blocking.columns = widened_columns(size, blocking, threads);
  // Columns are cut first, since threads that share columns each fetch their weights.
  while (threads > 1 && min_of(blocking.columns, size.columns) * column_work(size, blocking.rows) >= kTaskWork &&
         is_uneven(size, blocking, threads)) {
    if (blocking.columns > kColumnUnit) {
      blocking.columns = round_up(blocking.columns / 2, kColumnUnit);
    } else if (blocking.rows >= 3 * kTileRows) {
      blocking.rows = round_up(ceil_div(blocking.rows, 2), kTileRows);
    } else {
      break;
    }
  }
  return blocking;
}

}  // namespace octavo
