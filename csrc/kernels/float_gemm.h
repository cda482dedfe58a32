// Float rows times panels of floats.
//
// Every sum is made of runs of 256 products, each started from zero and then added to the total. That bounds the
// rounding error as a blocked GEMM does, in an order that depends on nothing but the depth.
#pragma once

#include "kernels/tile.h"

namespace octavo {
namespace {

constexpr Index kSumRun = 256;
// A pass uses this much depth of 64 columns, 256 KB, which stays in L2. Totals wait on the stack between passes.
constexpr Index kPassDepth = 4 * kSumRun;
constexpr Index kPassRows = 96;

class FloatTiles {
 public:
  FloatTiles(const FloatProduct& product, const Epilogue& epilogue) : product_(product), finish_(epilogue) {}

  template <int Vecs>
  void run_group(Index rows, Index column, int last_lanes) {
    const FloatProduct& p = product_;
    constexpr int kFull = full_rows(kTileSums, Vecs);
    right_ = p.right + column / kPanel * p.panel_stride;
    const Index rows_at_once = p.depth > kPassDepth ? kPassRows : rows;
    // Only packed panels follow each other in memory.
    ahead_ = p.right_stride == kPanel
                 ? Lookahead(right_ + Vecs * p.panel_stride, Index{Vecs} * kVectorBytes, (rows + kFull - 1) / kFull)
                 : Lookahead(right_, 0, 1);
    for (first_row_ = 0; first_row_ < rows; first_row_ += rows_at_once) {
      begin_ = 0;
      do {
        end_ = lesser(p.depth, begin_ + kPassDepth);
        cover_rows<kTileSums, Vecs>(*this, lesser(rows_at_once, rows - first_row_), column, last_lanes);
        begin_ = end_;
      } while (begin_ < p.depth);
    }
  }

  template <int Rows, int Vecs>
  __attribute__((noinline)) void run(const Strip strip) {
    const FloatProduct& p = product_;
    for (Index local = strip.row; local < strip.row + strip.tiles * Rows; local += Rows) {
      const Index row = first_row_ + local;
      if (end_ == p.depth) finish_.prefetch<Rows, Vecs>(row, strip.column);
      F32* totals = totals_ + (p.depth > kPassDepth ? local * Vecs : 0);
      F32 y[Rows][Vecs];
      Index k = begin_;
      do {
        const Index stop = lesser(end_, k + kSumRun);
        multiply(y, row, k, stop);
        if (k > 0) {
          OCTAVO_FOR_TILE (r, v) y[r][v] = y[r][v] + totals[r * Vecs + v];
        }
        if (stop < p.depth) {
          OCTAVO_FOR_TILE (r, v) totals[r * Vecs + v] = y[r][v];
        }
        k = stop;
      } while (k < end_);
      if (end_ < p.depth) continue;
      if (p.bias) {
        OCTAVO_FOR_TILE (r, v) y[r][v] = y[r][v] + load(p.bias + strip.column + v * kLanes);
      }
      finish_.finish(y, strip, row);
    }
  }

 private:
  template <int Rows, int Vecs>
  OCTAVO_INLINE void multiply(F32 (&sums)[Rows][Vecs], Index row, Index begin, Index end) {
    const Index right_stride = product_.right_stride, panel_stride = product_.panel_stride;
    const float* rows[Rows];
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = product_.left + (row + r) * product_.left_stride; }
    OCTAVO_FOR_TILE (r, v) sums[r][v] = splat(0);
    Lookahead ahead = ahead_;
    Index at = begin * right_stride;
    const float* right = right_;
    for (Index k = begin; k != end; ++k, at += right_stride) {
      ahead.advance();
      F32 held[Vecs];
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { held[v] = load(right + at + v * panel_stride); }
      OCTAVO_FOR_TILE (r, v) sums[r][v] = fma(splat(rows[r][k]), held[v], sums[r][v]);
    }
    ahead_.address = ahead.address;
  }

  F32 totals_[kPassRows * kTileWidth];
  const FloatProduct& product_;
  const FloatFinish finish_;
  const float* right_ = nullptr;
  Index first_row_ = 0, begin_ = 0, end_ = 0;
  Lookahead ahead_{nullptr, 0, 1};
};

void float_gemm(const FloatProduct& product, const Epilogue& epilogue, Index rows, Index columns) {
  FloatTiles tiles(product, epilogue);
  cover_columns<kTileSums>(rows, columns, [&](auto vecs, Index column, int last_lanes) OCTAVO_ALWAYS {
    tiles.run_group<vecs>(rows, column, last_lanes);
  });
}

// One of the two strides must be 1.
void pack_float(const Unpacked& matrix, float* packed) {
  const Index depth = matrix.depth, depth_stride = matrix.depth_stride, column_stride = matrix.column_stride;
  for_pieces<kPanel>(matrix.columns, [&](Index column, int lanes) OCTAVO_ALWAYS {
    const float* origin = static_cast<const float*>(matrix.data) + column * column_stride;
    float* panel = packed + column * depth;
    if (column_stride == 1) {
      for (Index k = 0; k < depth; ++k) store(panel + k * kPanel, load(origin + k * depth_stride, lanes));
      return;
    }
    for_pieces<kLanes>(depth, [&](Index k, int count) OCTAVO_ALWAYS {
      F32 block[kLanes];
      OCTAVO_UNROLL for (int i = 0; i < kLanes; ++i) {
        block[i] = i < lanes ? load(origin + i * column_stride + k, count) : splat(0);
      }
      transpose(block);
      OCTAVO_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (i < count) store(panel + (k + i) * kPanel, block[i]);
      }
    });
  });
}

}  // namespace
}  // namespace octavo
