// The integer product in two passes, for x86 without VNNI: tiles leave their sums in L1, and a second loop finishes
// them.
//
// On those CPUs a tile's loop needs every register, so it has a function of its own. Finishing 64 columns of many rows
// at once then keeps the factors in registers, and fills each vector of codes. For shallow layers that is half of the
// work.
#pragma once

#include "kernels/gemm/int8_tiles.h"

namespace octavo {
namespace {

// Tiles down one group of columns. Pass it by reference: a copy made just after it is written stalls the CPU.
// Their sums go to sums[row - this->row][vec + v].
struct StagedStrip {
  Index row, tiles, column;
  const FarRows& results;
  const I32* starts;
  I32 (*sums)[kMostVecs];
  int vec;
};

// For each tile of a strip, calls add_up(sums, row) with sums that begin at `starts`, stages them, and calls
// mend(staged, row).
template <int Rows, int Vecs, int Parts, class AddUp, class Mend>
OCTAVO_INLINE void stage_tiles(const StagedStrip& given, AddUp add_up, Mend mend) {
  const StagedStrip strip = given;
  for (Index done = 0; done < strip.tiles * Rows; done += Rows) {
    strip.results.prefetch<Rows, Vecs>(strip.row + done, strip.column);
    I32 sums[Rows][Vecs];
    OCTAVO_FOR_TILE (r, v) sums[r][v] = load_words(strip.starts + strip.vec + v);
    add_up(sums, strip.row + done);
    // The compiler drops the products of registers that are not stored.
    OCTAVO_FOR_TILE (r, v) {
      OCTAVO_UNROLL for (int p = 0; p < Parts; ++p) {
        strip.sums[done + r][strip.vec + v].part[p] = sums[r][v].part[p];
      }
    }
    mend(strip.sums + done, strip.row + done);
  }
}

// `Left` has multiply<Rows, Vecs, Parts>(StagedStrip, Panels&), which computes `Parts` registers of each vector.
template <class Left>
class StagedTiles {
 public:
  static constexpr int kColumns = kMostVecs * kLanes;

  StagedTiles(const Int8Product& product, const Left& left, const Epilogue& epilogue)
      : finish_(product, epilogue),
        product_(product),
        left_(left),
        panels_{nullptr, row_bytes(product.left) * kPanel, {}} {}

  __attribute__((noinline)) void cover(const Area& area) {
    for (Index column = area.column; column < area.column + area.columns; column += kColumns) {
      const int count = up_to(area.column + area.columns - column, kColumns), vecs = (count + kLanes - 1) / kLanes;
      const Strip strip{area.row, 1, column, count - (vecs - 1) * kLanes};
      if (vecs == 1) cover_group<1>(strip, area.rows);
      if (vecs == 2) cover_group<2>(strip, area.rows);
      if (vecs == 3) cover_group<3>(strip, area.rows);
      if (vecs == 4) cover_group<4>(strip, area.rows);
    }
    finish_.apply_table(area.row, area.rows, area.column, area.columns);
  }

  // For `cover_rows`. The strip counts from the first staged row and column.
  template <int Rows, int Vecs>
  OCTAVO_INLINE void run(const Strip strip) {
    const StagedStrip staged{
        first_row_ + strip.row,  strip.tiles,         first_column_ + strip.column,           results_,
        finish_.staged_starts(), staged_ + strip.row, static_cast<int>(strip.column / kLanes)};
    if constexpr (kParts > 1 && Rows > 2 && Vecs == 1) {
      if (strip.last_lanes <= kRegisterLanes) return left_.template multiply<Rows, Vecs, 1>(staged, panels_);
    }
    left_.template multiply<Rows, Vecs, kParts>(staged, panels_);
  }

 private:
  // The last batch of rows may be taller than the others, so that a few rows are not left over by themselves.
  static constexpr Index kUsualRows = 48, kMostStagedRows = 56;

  template <int Vecs>
  OCTAVO_INLINE void cover_group(Strip strip, Index rows) {
    const int8_t* weights = product_.weights + strip.column / kPanel * panels_.bytes;
    const Index tiles = (rows * Vecs + kTileSums - 1) / kTileSums, bytes = Vecs * panels_.bytes;
    // Two rows or fewer read several panels at once, as fast as the cache gives them. Prefetching would only slow them.
    const void* end = rows > 2 ? product_.weights_end : nullptr;
    panels_.ahead = Lookahead(weights, bytes, bytes, end, tiles * (panels_.bytes / kVectorBytes));
    finish_.start_group<Vecs>(strip.column);
    first_column_ = strip.column;
    while (rows > 0) {
      const Index count = rows <= kMostStagedRows ? rows : kUsualRows;
      stage(weights, strip.row, count, strip.columns<Vecs>());
      finish<Vecs>(count, strip);
      strip.row += count;
      rows -= count;
    }
  }

  // As many vectors at a time as leave their factors in registers.
  template <int Vecs>
  OCTAVO_INLINE void finish(Index rows, const Strip& strip) {
    constexpr int kAtOnce = kMostVecs / kParts;
    if constexpr (Vecs <= kAtOnce) {
      finish_.finish_staged<Vecs>(staged_, rows, 0, strip);
    } else {
      finish_.finish_staged<kAtOnce>(staged_, rows, 0, {strip.row, 1, strip.column, kLanes});
      finish_.finish_staged<Vecs - kAtOnce>(staged_, rows, kAtOnce,
                                            {strip.row, 1, strip.column + Index{kAtOnce} * kLanes, strip.last_lanes});
    }
  }

  __attribute__((noinline)) void stage(const int8_t* weights, Index row, Index rows, int columns) {
    first_row_ = row;
    const auto cover_tiles = [&](auto width, Index column, int last_lanes) OCTAVO_ALWAYS {
      panels_.weights = weights + column / kPanel * panels_.bytes;
      cover_rows<kTileSums, width>(*this, rows, column, last_lanes);
    };
    // A few rows take wider tiles, as in `cover_columns`, but never three vectors that would leave a fourth alone.
    const int widest = rows * kMostVecs <= kTileSums ? kMostVecs : rows * 2 <= kTileSums ? 2 : 1;
    cover_groups<kMostVecs>(greater(widest, kTileWidth), columns, cover_tiles);
  }

  alignas(64) I32 staged_[kMostStagedRows][kMostVecs];
  Int8Finish finish_;
  const FarRows results_ = finish_.far_rows();
  const Int8Product& product_;
  const Left& left_;
  Panels panels_;
  Index first_row_ = 0, first_column_ = 0;
};

}  // namespace
}  // namespace octavo
