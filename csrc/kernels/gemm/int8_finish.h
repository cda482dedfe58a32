// From a tile's exact sums to its stored results. Every way of computing the sums ends here, so all give the same bits.
//
// Zero points cost no pass of their own, because
//   sum((a - za)(w - zw)) = sum(a w) - za * sum(w - zw) - zw * sum(a)
// and the sums start from the last two terms.
#pragma once

#include "kernels/gemm/requantize.h"

namespace octavo {
namespace {

class Int8Finish {
 public:
  Int8Finish(const Int8Product& product, const Epilogue& epilogue)
      : product_(product), floats_(epilogue), codes_(epilogue, !product.row_scales) {}

  // Call before the tiles of each group of columns.
  template <int Vecs>
  OCTAVO_INLINE void start_group(Index column) {
    const Int8Product& p = product_;
    for (int v = 0; v < Vecs; ++v) {
      const Index at = column + Index{v} * kLanes;
      start_[v] = load_words(p.column_sums + at) * splat_int(p.row_zeros ? -1 : -p.zero);
      if (!p.column_scales) continue;
      factor_[v] = load(p.column_scales + at) * splat(p.row_scales ? 1 : p.scale * codes_.inverse_scale);
      bias_[v] = p.bias ? load(p.bias + at) * splat(codes_.inverse_scale) : splat(0);
    }
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void prefetch(Index row, Index column) const {
    if (codes_.applies) return codes_.prefetch<Rows>(row, column);
    floats_.prefetch<Rows, Vecs>(row, column);
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void start_sums(I32 (&sums)[Rows][Vecs], Index row, Index column) const {
    const Int8Product& p = product_;
    if (p.row_zeros) {
      OCTAVO_FOR_TILE (r, v) sums[r][v] = start_[v] * splat_int(p.row_zeros[row + r]);
    } else {
      OCTAVO_FOR_TILE (r, v) sums[r][v] = start_[v];
    }
    if (p.column_zeros) {
      OCTAVO_FOR_TILE (r, v) {
        sums[r][v] = sums[r][v] - load_words(p.column_zeros + column + v * kLanes) * splat_int(p.row_sums[row + r]);
      }
    }
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void finish(I32 (&sums)[Rows][Vecs], const Strip& strip, Index row) const {
    F32 y[Rows][Vecs];
    if (floats_.epilogue.store == Store::kSums) {
      OCTAVO_FOR_TILE (r, v) y[r][v] = from_bits(sums[r][v]);
    } else if (const float* scales = product_.row_scales) {
      OCTAVO_FOR_TILE (r, v) y[r][v] = fma(to_float(sums[r][v]), factor_[v] * splat(scales[row + r]), bias_[v]);
    } else {
      OCTAVO_FOR_TILE (r, v) y[r][v] = fma(to_float(sums[r][v]), factor_[v], bias_[v]);
    }
    if (codes_.applies) return codes_.finish(y, strip, row);
    floats_.finish(y, strip, row);
  }

  // Call once `finish` has covered these results.
  OCTAVO_INLINE void apply_table(Index row, Index rows, Index column, Index columns) const {
    codes_.apply_table(row, rows, column, columns);
  }

 private:
  I32 start_[kMostVecs];
  F32 factor_[kMostVecs], bias_[kMostVecs];
  const Int8Product& product_;
  const FloatFinish floats_;
  const CodeFinish codes_;
};

}  // namespace
}  // namespace octavo
