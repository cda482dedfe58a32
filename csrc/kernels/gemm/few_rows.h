// The integer product of a few rows on x86 without VNNI.
//
// One tile holds all the rows, so each group of columns is little work, and staging its sums would take as long as
// computing them. This is one loop across the columns instead, which finishes each tile in its registers.
//
// It needs weights that cannot saturate vpmaddubsw, except for a single row, as recurrent layers and decoders have.
// Such a row's sums are corrected at the quads that the screen lists. Where there is no list, NibbleRow multiplies it.
#pragma once

#include "kernels/gemm/int8_tiles.h"
#include "kernels/gemm/nibble_row.h"
#include "kernels/gemm/screened_rows.h"

namespace octavo {
namespace {

// A row that is one run of codes.
class SingleRow {
 public:
  static bool is(const CodeRows& left, Index rows) {
    return rows == 1 && left.segments == 1 && run_bytes(left) <= NibbleRow::kMostDepth;
  }

  SingleRow(const Int8Product& product, Index row)
      : product_(product),
        codes_(row_start(product.left, row) + product.left.segment_offsets[0]),
        depth_(run_bytes(product.left)) {}

  [[nodiscard]] OCTAVO_INLINE bool has_lists(Index panel, int panels) const {
    bool listed = product_.risks != nullptr;
    for (int v = 0; listed && v < panels; ++v) listed = risks(panel + v)[0] >= 0;
    return listed;
  }
  // Adds what the saturating product with a panel has lost.
  [[nodiscard]] OCTAVO_INLINE I32 mended(I32 sums, Index panel) const {
    const int32_t* list = risks(panel);
    for (int i = 1; i <= list[0]; ++i) {
      const Index k = Index{list[i]} * kQuad;
      sums = add_saturated(sums, splat_int(read<int32_t>(codes_ + k)), load_words(weights(panel) + k * kPanel));
    }
    return sums;
  }
  [[nodiscard]] OCTAVO_INLINE I32 by_nibbles(Index panel) {
    if (!is_split_) nibbles_.split(codes_, depth_);
    is_split_ = true;
    I32 sums;
    nibbles_.multiply(weights(panel), &sums);
    return load_words(&sums);
  }

 private:
  [[nodiscard]] const int32_t* risks(Index panel) const { return product_.risks + panel * screen_size(depth_ / kQuad); }
  [[nodiscard]] const int8_t* weights(Index panel) const { return product_.weights + panel * depth_ * kPanel; }

  NibbleRow nibbles_;
  const Int8Product& product_;
  const uint8_t* codes_;
  Index depth_;
  bool is_split_ = false;
};

// Computes the whole groups of columns, and leaves the remaining columns in `rest`.
template <int Rows = kFewRows>
__attribute__((noinline)) void multiply_few_rows(const Int8Product& product, const Epilogue& epilogue, Area& rest,
                                                 SingleRow* single = nullptr) {
  if constexpr (Rows > 1) {
    if (rest.rows < Rows) return multiply_few_rows<Rows - 1>(product, epilogue, rest, single);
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
    const bool by_nibbles = Rows == 1 && single && !single->has_lists(column / kPanel, Vecs);
    for (Index segment = 0; !by_nibbles && segment < left.segments; ++segment) {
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
    if (Rows == 1 && single) {
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
        const Index panel = column / kPanel + v;
        sums[0][v] = by_nibbles ? sums[0][v] + single->by_nibbles(panel) : single->mended(sums[0][v], panel);
      }
    }
    finish.finish(sums, {row, 1, column, kLanes}, row);
  }
  if (columns > 0) finish.apply_table(row, Rows, first, columns);
  rest.column += columns;
  rest.columns -= columns;
}

__attribute__((noinline)) void multiply_single_row(const Int8Product& product, const Epilogue& epilogue, Area& rest) {
  SingleRow row(product, rest.row);
  multiply_few_rows<1>(product, epilogue, rest, &row);
}

}  // namespace
}  // namespace octavo
