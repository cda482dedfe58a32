// Unsigned rows times packed signed weights, with exact int32 sums.
//
// A tile runs the whole depth with its sums in registers: 64 columns of weights stay in L2 up to a depth of thousands,
// and a tile reads them more slowly than L2 delivers.
#pragma once

#include "kernels/gemm/int8_finish.h"
#include "kernels/gemm/int8_rows.h"

namespace octavo {
namespace {

// A part of the result. Its first column starts a panel.
struct Area {
  Index row, rows, column, columns;

  [[nodiscard]] bool is_empty() const { return rows == 0 || columns == 0; }
};

// Covers as many rows at a time as `rows.prepare` takes, and leaves in `rest` those that it refuses.
template <class Rows, class Tiles>
void cover_prepared(Rows& rows, Tiles& tiles, Area& rest) {
  while (!rest.is_empty()) {
    const Index count = rows.prepare(rest.row, rest.rows);
    if (count == 0) return;
    tiles.cover({rest.row, count, rest.column, rest.columns});
    rest.row += count;
    rest.rows -= count;
  }
}

template <class Left>
class Int8Tiles {
 public:
  Int8Tiles(const Int8Product& product, const Left& left, const Epilogue& epilogue)
      : product_(product),
        left_(left),
        finish_(product, epilogue),
        panels_{nullptr, row_bytes(product.left) * kPanel, {}} {}

  void cover(const Area area) {
    first_row_ = area.row;
    cover_columns<Left::kSums>(area.rows, area.columns, [&](auto vecs, Index offset, int last_lanes) OCTAVO_ALWAYS {
      start_group<vecs>(area.column + offset, area.rows);
      if (!kPreparesRows && vecs <= 2 && area.columns <= Index{vecs} * kLanes) fetch_rows(area, vecs);
      cover_rows<Left::kSums, vecs>(*this, area.rows, area.column + offset, last_lanes);
    });
    finish_.apply_table(area.row, area.rows, area.column, area.columns);
  }

  template <int Vecs>
  void start_group(Index column, Index rows) {
    const Int8Product& p = product_;
    panels_.weights = p.weights + column / kPanel * panels_.bytes;
    constexpr int kFull = full_rows(Left::kSums, Vecs);
    const Index turns = (rows + kFull - 1) / kFull * (panels_.bytes / kVectorBytes);
    panels_.ahead = Lookahead(panels_.weights, Vecs * panels_.bytes, Vecs * panels_.bytes, p.weights_end, turns);
    finish_.start_group<Vecs>(column);
    if constexpr (requires { &Left::start_group; }) left_.start_group(panels_.weights);
  }

  template <int Rows, int Vecs>
  __attribute__((noinline)) void run(const Strip strip) {
    const Index first = first_row_ + strip.row;
    for (Index row = first; row < first + strip.tiles * Rows; row += Rows) {
      finish_.prefetch<Rows, Vecs>(row, strip.column);
      I32 sums[Rows][Vecs];
      finish_.start_sums(sums, row, strip.column);
      left_.multiply(sums, row, panels_);
      finish_.finish(sums, strip, row);
    }
  }

 private:
  // With few columns the weights stay in cache and the rows come from memory, so each tile prefetches the next's rows.
  void fetch_rows(const Area& area, int vecs) {
    constexpr Index kLeastDepth = 256;  // Shorter rows share pages, so the hardware's prefetcher finds them.
    const CodeRows& left = product_.left;
    const int full = full_rows(Left::kSums, vecs);
    if (left.row_offsets || left.depth < kLeastDepth || area.rows < Index{4} * kMostRows) return;
    const uint8_t* first = row_start(left, area.row);
    const Index bytes = area.rows * left.stride, turns = (area.rows / full - 1) * (panels_.bytes / kVectorBytes);
    panels_.ahead = Lookahead(first, full * left.stride, bytes, first + bytes, turns);
  }

  const Int8Product& product_;
  const Left& left_;
  Int8Finish finish_;
  Panels panels_;
  Index first_row_ = 0;
};

}  // namespace
}  // namespace octavo
