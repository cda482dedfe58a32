#include "ops/core/regions.h"

namespace octavo {
namespace {

constexpr Index kRowUnit = 24;                     // Every tile's height divides it.
constexpr Index kRowsToAmortizeWeights = 144;      // With fewer, fetching the weights would take as long as using them.
constexpr Index kWeightBytes = Index{512} * 1024;  // They stay in L2.
constexpr Index kTaskWork = Index{1} << 21;        // About 10 microseconds.

// Work is counted in multiply-adds. A depth below 64 counts as 64, since storing the results then takes most of the
// time, and fewer than 8 rows count as 8, since fetching the weights does.
Index depth_of(const ProductSize& size) { return max_of(size.depth_bytes, 64); }
Index counted_rows(Index rows) { return max_of(rows, 8); }
Index column_work(const ProductSize& size, Index rows) { return counted_rows(rows) * depth_of(size); }

// Whether to divide the rows among the threads, and not the columns. A thread then reads the rows that it wrote in the
// layer before, from its own cache, but it has to read all of the weights. So this compares two amounts of traffic:
// the weights, depth x columns, and the thread's inputs and results, rows x (depth + columns).
bool divides_rows(const ProductSize& size, Index threads) {
  // A byte that another core has just written costs as much to read as this many bytes of weights, which are never
  // written.
  constexpr Index kCostOfAnotherCoresByte = 8;
  const Index rows = size.rows / threads;
  const Index rows_as_large_as_weights = size.depth_bytes * size.columns / (size.depth_bytes + size.columns);
  return size.count == 1 && rows >= kRowUnit && rows_as_large_as_weights / kCostOfAnotherCoresByte <= rows;
}

Index region_rows(const ProductSize& size, Index threads) {
  constexpr Index kLeftBytes = Index{256} * 1024;  // A region's rows stay in L2 while the weights pass through.
  const Index most = max_of(kRowsToAmortizeWeights, min_of(kLeftBytes / depth_of(size), kMostRegionRows));
  const Index regions = ceil_div(size.rows, most);
  if (threads > 1 && divides_rows(size, threads)) return ceil_div(size.rows, round_up(regions, threads));
  return min_of(round_up(ceil_div(size.rows, regions), kRowUnit), size.rows);
}

RegionSize by_size(const ProductSize& size, Index threads) {
  const Index rows = region_rows(size, threads);
  return {rows, round_up(min_of(size.columns, ceil_div(kTaskWork, column_work(size, rows))), kColumnUnit)};
}

RegionSize whole_rows(const ProductSize& size, Index tile_rows) {
  const Index columns = round_up(min_of(size.columns, kWeightBytes / depth_of(size)), kColumnUnit);
  // Only the float kernel goes along the rows of a taller region.
  if (size.is_int8) return {min_of(tile_rows, size.rows), columns};
  const Index rows = columns < size.columns ? kRowsToAmortizeWeights : ceil_div(kTaskWork, columns * depth_of(size));
  return {min_of(round_up(rows, kRowUnit), size.rows), columns};
}

// Where each task first scans or copies its rows, it takes as many columns as the threads and the cache allow.
Index widened_columns(const ProductSize& size, const RegionSize& region, Index tasks) {
  const Index across = max_of(ceil_div(tasks, size.count * ceil_div(size.rows, region.rows)),
                              ceil_div(size.columns, max_of(1, kWeightBytes / depth_of(size))));
  return max_of(region.columns, round_up(ceil_div(size.columns, across), kColumnUnit));
}

// Whether the threads would idle for more than an eighth of the time.
bool is_uneven(const ProductSize& size, const RegionSize& region, Index threads) {
  const Index tasks = size.count * ceil_div(size.rows, region.rows) * ceil_div(size.columns, region.columns);
  if (tasks >= 7 * threads) return false;
  const Index busiest = ceil_div(tasks, threads) * region.rows * min_of(region.columns, size.columns);
  return 7 * busiest * threads > 8 * size.count * size.rows * size.columns;
}

}  // namespace

RegionSize choose_regions(const Call& call, const ProductSize& size) {
  // Without VNNI, the same work takes longer.
  const Index task_work = size.is_int8 && call.kernels.prepares_rows ? kTaskWork / 2 : kTaskWork;
  // A product this small is one task, and is so quick that the divisions below would add to its time.
  if (size.rows <= kMostRegionRows && size.columns < task_work / column_work(size, size.rows))
    return {size.rows, round_up(size.columns, kColumnUnit)};
  const Index threads = call.host.threads(), tile_rows = call.kernels.tile_rows;
  RegionSize region = size.by_rows ? whole_rows(size, tile_rows) : by_size(size, threads);
  if (size.is_int8 && call.kernels.prepares_rows) region.columns = widened_columns(size, region, call.wanted_tasks(4));
  // Columns are cut first, since threads that share columns each fetch their weights.
  while (threads > 1 &&
         min_of(region.columns, size.columns) * column_work(size, region.rows) >= 2 * task_work / kFinerCut &&
         is_uneven(size, region, threads)) {
    if (region.columns > kColumnUnit) {
      region.columns = round_up(region.columns / 2, kColumnUnit);
    } else if (region.rows >= 3 * tile_rows) {
      region.rows = round_up(ceil_div(region.rows, 2), tile_rows);
    } else {
      break;
    }
  }
  return region;
}

RegionSize choose_gathered_regions(const Call& call, const ProductSize& size) {
  constexpr Index kGatheredBytes = Index{96} * 1024;
  const Index most = min_of(kMostRegionRows, round_up(max_of(2 * kRowUnit, kGatheredBytes / depth_of(size)), kRowUnit));
  const Index worthwhile = size.columns / items_per_task(kTaskWork, {counted_rows(size.rows), depth_of(size)});
  const Index tasks = ceil_div(max_of(1, min_of(call.wanted_tasks(), worthwhile)), size.count);
  const Index shared = max_of(2 * kRowUnit, ceil_div(size.rows, tasks));
  const Index rows =
      min_of(size.rows, round_up(call.even_grain(size.rows, min_of(most, shared)), call.kernels.tile_rows));
  const Index across = ceil_div(tasks, ceil_div(size.rows, rows));
  return {rows, round_up(ceil_div(size.columns, across), kColumnUnit)};
}

}  // namespace octavo
