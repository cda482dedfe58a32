// The integer product of a few rows on x86 without VNNI, for weights that cannot saturate vpmaddubsw.
//
// One tile holds all the rows, so each group of columns is little work, and staging its sums would take as long as
// computing them. This is one loop across the columns instead, which finishes each tile in its registers.
#pragma once

#include "kernels/gemm/int8_tiles.h"

namespace octavo {
namespace {

// Takes the whole groups of columns, and leaves the rest.
template <int Rows = kFewRows>
__attribute__((noinline)) void multiply_few_rows(const Int8Product& product, const Epilogue& epilogue, Area& rest) {
  if constexpr (Rows > 1) {
    if (rest.rows < Rows) return multiply_few_rows<Rows - 1>(product, epilogue, rest);
  }
  // NOLINTNEXTLINE(readability-identifier-naming): as the tile macro names it
  constexpr int Vecs = Rows * kMostVecs <= kTileSums ? kMostVecs : Rows * 2 <= kTileSums ? 2 : 1;
  constexpr Index kColumns = Index{Vecs} * kLanes;
  const CodeRows left = product.left;
  const Index row = rest.row, first = rest.column, columns = rest.columns / kColumns * kColumns;
  const Index panel_bytes = row_bytes(left) * kPanel;
  Int8Finish finish(product, epilogue);
  const uint8_t* rows[Rows];
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = row_start(left, row + r); }
  for (Index column = first; column < first + columns; column += kColumns) {
    I32 sums[Rows][Vecs];
    finish.start_group<Vecs>(column);
    finish.start_sums(sums, row, column);
    const int8_t* weights = product.weights + column / kPanel * panel_bytes;
    for (Index segment = 0; segment < left.segments; ++segment) {
      const Index begin = left.segment_offsets[segment], end = begin + run_bytes(left);
      for (Index k = begin; k != end; k += kQuad, weights += kVectorBytes) {
        // The hardware's prefetcher keeps up with several panels at once, but not with one.
        if constexpr (Vecs == 1) prefetch_to_l2(reinterpret_cast<uintptr_t>(weights) + 2048);
        const auto panel = [&](int v) OCTAVO_ALWAYS { return load_words(weights + v * panel_bytes); };
        add_quad(sums, panel, [&](I32 sum, int r, I32 held) OCTAVO_ALWAYS {
          return dot_saturating<1, (Rows * Vecs < kTileSums)>(sum, splat_int(read<int32_t>(rows[r] + k)), held);
        });
      }
    }
    finish.finish(sums, {row, 1, column, kLanes}, row);
  }
  if (columns > 0) finish.apply_table(row, Rows, first, columns);
  rest.column += columns;
  rest.columns -= columns;
}

}  // namespace
}  // namespace octavo
