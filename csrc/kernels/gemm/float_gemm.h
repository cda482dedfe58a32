// Float rows times panels of floats.
//
// Every sum is made of runs of 256 products, each started from zero and then added to the total. That bounds the
// rounding error as a cache-tiled GEMM does, in an order that depends on nothing but the depth.
#pragma once

#include "kernels/gemm/tile.h"

namespace octavo {
namespace {

constexpr Index kSumRun = 256;
// A pass uses this much depth of 64 columns, 256 KB, which stays in L2. Totals wait on the stack between passes.
constexpr Index kPassDepth = 4 * kSumRun;
constexpr Index kPassRows = 144;
constexpr Index kLeastDepthToFetch = 64;
// A tile of at most this many rows is bound by the cache's bandwidth, and prefetching would only slow it.
constexpr int kShortTile = full_rows(kTileSums, kTileWidth) / 2;

class FloatTiles {
 public:
  FloatTiles(const FloatProduct& product, const Epilogue& epilogue, Index rows, Index columns)
      : product_(product), finish_(epilogue) {
    // With few columns the weights stay in cache and the rows come from memory, so it is the rows that are prefetched.
    if (product.right_end && columns <= Index{kTileWidth} * kLanes / 2 && rows > kMostRows &&
        product.left_stride == product.depth && product.depth >= kLeastDepthToFetch && product.depth <= kPassDepth)
      left_end_ = product.left + rows * product.depth;
    // The hardware's prefetcher handles results that are contiguous.
    fetches_results_ = !product.results_in_cache && (epilogue.stride > columns || columns > Index{kTileWidth} * kLanes);
  }

  // Each tile's rows run across `groups` groups of columns before the next tile starts. More than one needs a depth
  // of one pass.
  template <int Vecs>
  void run_groups(Index rows, Index column, Index groups, int last_lanes) {
    const FloatProduct& p = product_;
    groups_ = groups;
    constexpr int kFull = full_rows(kTileSums, Vecs);
    right_ = p.right + column / kPanel * p.panel_stride;
    const Index rows_at_once = p.depth > kPassDepth ? kPassRows : rows;
    for (first_row_ = 0; first_row_ < rows; first_row_ += rows_at_once) {
      begin_ = 0;
      do {
        end_ = lesser(p.depth, begin_ + kPassDepth);
        const Index height = lesser(rows_at_once, rows - first_row_);
        next_pass_ = end_ < p.depth ? end_ * p.right_stride : Vecs * p.panel_stride;
        tiles_for_a_panel_ = greater<Index>(1, height / kFull / Vecs);
        panels_fetched_ = 0;
        // The hardware keeps up with shallow panels, which follow each other closely.
        tiles_to_wait_ = p.right_end && p.depth >= kLeastDepthToFetch && groups == 1 ? 0 : -1;
        cover_rows<kTileSums, Vecs>(*this, height, column, last_lanes);
        begin_ = end_;
      } while (begin_ < p.depth);
    }
  }

  template <int Rows, int Vecs>
  __attribute__((noinline)) void run(const Strip strip) {
    const FloatProduct& p = product_;
    for (Index local = strip.row; local < strip.row + strip.tiles * Rows; local += Rows) {
      const Index row = first_row_ + local;
      if (Vecs <= 2 && left_end_) {
        fetch_next_rows(row, Rows);
      } else if (tiles_to_wait_-- == 0) {
        fetch_next_panel(Vecs);
      }
      if (end_ == p.depth && groups_ == 1 && fetches_results_) finish_.prefetch<Rows, Vecs>(row, strip.column);
      F32* totals = totals_ + (p.depth > kPassDepth ? local * Vecs : 0);
      Strip tile = strip;
      const float* right = right_;
      for (Index left = groups_; left > 0; --left, tile.column += Index{Vecs} * kLanes, right += Vecs * p.panel_stride)
        run_tile<Rows, Vecs>(tile, row, right, totals);
    }
  }

 private:
  template <int Rows, int Vecs>
  OCTAVO_INLINE void run_tile(const Strip& tile, Index row, const float* right, F32* totals) {
    const FloatProduct& p = product_;
    F32 y[Rows][Vecs];
    Index k = begin_;
    if constexpr (Rows * Vecs * kParts <= 2) k = add_runs_together<Rows, Vecs>(totals, row, right);
    do {
      const Index stop = lesser(end_, k + kSumRun);
      multiply(y, row, right, k, stop);
      if (k > 0) {
        OCTAVO_FOR_TILE (r, v) y[r][v] = y[r][v] + totals[r * Vecs + v];
      }
      if (stop < p.depth) {
        OCTAVO_FOR_TILE (r, v) totals[r * Vecs + v] = y[r][v];
      }
      k = stop;
    } while (k < end_);
    if (end_ < p.depth) return;
    if (p.bias) {
      OCTAVO_FOR_TILE (r, v) y[r][v] = y[r][v] + load(p.bias + tile.column + v * kLanes);
    }
    finish_.finish(y, tile, row);
  }

  // While one pass is computed, its tiles fetch the next one's panels in turn.
  void fetch_next_panel(int vecs) {
    const Index panel = next_pass_ + panels_fetched_ * product_.panel_stride, depth = end_ - begin_;
    const void* end = panels_fetched_++ < vecs ? product_.right_end : nullptr;
    ahead_ = Lookahead(right_, panel * Index{sizeof(float)}, depth * kVectorBytes, end, tiles_for_a_panel_ * depth);
    tiles_to_wait_ = end ? tiles_for_a_panel_ - 1 : -1;
  }

  void fetch_next_rows(Index row, int rows) {
    const Index bytes = rows * product_.depth * Index{sizeof(float)};
    ahead_ = Lookahead(product_.left + row * product_.depth, bytes, bytes, left_end_, product_.depth);
  }

  // A tile with one or two sums is bound by the latency of the FMA. Runs are independent, so this interleaves all but
  // the last run of a whole pass, and returns the depth at which it stopped.
  template <int Rows, int Vecs>
  OCTAVO_INLINE Index add_runs_together(F32* totals, Index row, const float* right) const {
    constexpr int kRuns = kPassDepth / kSumRun - 1;
    if (end_ - begin_ <= kRuns * kSumRun) return begin_;
    const FloatProduct p = product_;
    F32 sums[kRuns][Rows][Vecs] = {};
    for (Index start = begin_; start < begin_ + kSumRun; ++start) {
      OCTAVO_UNROLL for (int run = 0; run < kRuns; ++run) {
        const Index k = start + run * kSumRun;
        OCTAVO_FOR_TILE (r, v) {
          const F32 weights = load(right + k * p.right_stride + v * p.panel_stride);
          sums[run][r][v] = fma(splat(p.left[(row + r) * p.left_stride + k]), weights, sums[run][r][v]);
        }
      }
    }
    OCTAVO_UNROLL for (int run = 0; run < kRuns; ++run) {
      const bool is_first = run == 0 && begin_ == 0;
      OCTAVO_FOR_TILE (r, v) totals[r * Vecs + v] = is_first ? sums[run][r][v] : sums[run][r][v] + totals[r * Vecs + v];
    }
    return begin_ + kRuns * kSumRun;
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void multiply(F32 (&sums)[Rows][Vecs], Index row, const float* right, Index begin, Index end) {
    const Index left_stride = product_.left_stride;
    const Index right_stride = product_.right_stride, panel_stride = product_.panel_stride;
    // One pointer serves three rows. With one for each, which the compiler would choose, x86 runs out of registers.
    const float* rows[(Rows + 2) / 3];
    OCTAVO_UNROLL for (int r = 0; r < Rows; r += 3) { rows[r / 3] = product_.left + (row + r) * left_stride + begin; }
    OCTAVO_FOR_TILE (r, v) sums[r][v] = splat(0);
    Lookahead ahead = ahead_;
    Index at = begin * right_stride;
    const float* last = rows[0] + (end - begin);
    for (; rows[0] != last; at += right_stride) {
      if constexpr (Rows > kShortTile) ahead.advance();
      F32 held[Vecs];
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { held[v] = load(right + at + v * panel_stride); }
      OCTAVO_FOR_TILE (r, v) sums[r][v] = fma(splat(rows[r / 3][r % 3 * left_stride]), held[v], sums[r][v]);
      OCTAVO_UNROLL for (const float*& three : rows) {
        ++three;
        asm("" : "+r"(three));
      }
    }
    ahead_.address = ahead.address;
  }

  F32 totals_[kPassRows * kTileWidth];
  const FloatProduct& product_;
  const FloatFinish finish_;
  const float *right_ = nullptr, *left_end_ = nullptr;
  bool fetches_results_;
  Index groups_ = 1, first_row_ = 0, begin_ = 0, end_ = 0;
  Index next_pass_ = 0;  // From `right_`.
  Index tiles_for_a_panel_ = 1, tiles_to_wait_ = 0, panels_fetched_ = 0;
  Lookahead ahead_{this, 0, 0, nullptr, 0};  // Until it is set, it prefetches this object, which is harmless.
};

void float_gemm(const FloatProduct& product, const Epilogue& epilogue, Index rows, Index columns) {
  FloatTiles tiles(product, epilogue, rows, columns);
  // A short tile cannot pay for starting a group, and shallow ones store faster along the rows than down the columns.
  const bool goes_across =
      rows <= kShortTile ? product.depth <= kPassDepth : product.depth <= kShallowDepth && !product.results_in_cache;
  const Index width = Index{group_vecs<kTileSums>(rows)} * kLanes;
  const Index merged = goes_across ? greater<Index>(0, columns / width - 1) : 0;
  cover_columns<kTileSums>(rows, columns - merged * width, [&](auto vecs, Index column, int last_lanes) OCTAVO_ALWAYS {
    tiles.run_groups<vecs>(rows, column == 0 ? 0 : column + merged * width, column == 0 ? 1 + merged : 1, last_lanes);
  });
}

// The rows of a matrix to pack may lie far apart, where the hardware's prefetcher does not find them.
OCTAVO_INLINE void prefetch_line_ahead(const float* at, Index stride) {
  prefetch_to_l2(reinterpret_cast<uintptr_t>(at) + kLanes * stride * sizeof(float));
}

void pack_float_rows(const Unpacked& matrix, float* packed) {
  const Index depth = matrix.depth, stride = matrix.depth_stride;
  for_pieces<kMostVecs * kPanel>(matrix.columns, [&](Index column, int count) OCTAVO_ALWAYS {
    for (Index k = 0; k < depth; ++k) {
      const float* row = static_cast<const float*>(matrix.data) + k * stride + column;
      OCTAVO_UNROLL for (int at = 0; at < kMostVecs * kPanel; at += kPanel) {
        if (at >= count) break;
        if (k + kLanes < depth) prefetch_line_ahead(row + at, stride);
        store(packed + (column + at) * depth + k * kPanel, load(row + at, count - at));
      }
    }
  });
}

// One of the two strides must be 1.
void pack_float(const Unpacked& matrix, float* packed) {
  if (matrix.column_stride == 1) return pack_float_rows(matrix, packed);
  const Index depth = matrix.depth, column_stride = matrix.column_stride;
  for_pieces<kPanel>(matrix.columns, [&](Index column, int lanes) OCTAVO_ALWAYS {
    const float* origin = static_cast<const float*>(matrix.data) + column * column_stride;
    const Index ahead = column + Index{2} * kPanel <= matrix.columns ? column_stride : 0;
    float* panel = packed + column * depth;
    for_pieces<kLanes>(depth, [&](Index k, int count) OCTAVO_ALWAYS {
      F32 square[kLanes];
      OCTAVO_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (i < lanes) prefetch_line_ahead(origin + i * column_stride + k, ahead);
        square[i] = i < lanes ? load(origin + i * column_stride + k, count) : splat(0);
      }
      transpose(square);
      OCTAVO_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (i < count) store(panel + (k + i) * kPanel, square[i]);
      }
    });
  });
}

}  // namespace
}  // namespace octavo
