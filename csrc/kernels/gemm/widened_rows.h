// The integer tile's left side on x86 without VNNI, for any codes and any weights.
//
// Widening in the inner loop takes a third of the vector units. A few rows are widened once instead, into a plane of
// even codes and one of odd codes, which a broadcast then reads with no arithmetic. Taking the planes in turn also
// frees the registers for a full tile.
#pragma once

#include "kernels/gemm/int8_rows.h"

namespace octavo {
namespace {

class WidenedRows {
 public:
  explicit WidenedRows(const CodeRows& left) : left_(left), depth_(row_bytes(left)) {}

  // Widens some rows from `first` on, and returns how many. 0 if they are too long.
  __attribute__((noinline)) Index prepare(Index first, Index rows) {
    constexpr Index kInL1 = 8192;
    rows = rows_that_fit(rows, lesser(kPlaneBytes / depth_, greater<Index>(kTileSums, kInL1 / depth_)));
    first_ = first;
    // Short rows that follow each other share their vectors.
    const bool as_one = !left_.row_offsets && left_.segments == 1 && left_.stride == depth_;
    const Index run = as_one ? rows * depth_ : run_bytes(left_);
    uint8_t* to = planes_;
    for (Index row = first; row < first + rows; row += as_one ? rows : 1) {
      const uint8_t* start = row_start(left_, row);
      for (Index segment = 0; segment < left_.segments; ++segment, to += run) {
        all_pieces(start + left_.segment_offsets[segment], run, [&](Index at, I32 codes) OCTAVO_ALWAYS {
          store_words(to + at, unsigned_quads(codes).even);
          store_words(to + at + kPlaneStride, unsigned_quads(codes).odd);
          return true;
        });
      }
    }
    return rows;
  }

  template <int Rows, int Vecs>
  __attribute__((noinline)) void multiply(I32 (&products)[Rows][Vecs], Index row, Panels& panels) const {
    I32 sums[Rows][Vecs];
    OCTAVO_FOR_TILE (r, v) sums[r][v] = splat_int(0);
    const uint8_t* rows[Rows];
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = planes_ + (row - first_ + r) * depth_; }
    for_quads(depth_, panels, [&](Index k, auto panel) OCTAVO_ALWAYS {
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
        OCTAVO_UNROLL for (int plane = 0; plane < 2; ++plane) {
          forget_loads();
          const SignedQuads both = signed_quads(panel(v));
          OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
            const I32 pairs = splat_int(read<int32_t>(rows[r] + k + plane * kPlaneStride));
            sums[r][v] = dot_pairs(sums[r][v], pairs, plane == 0 ? both.even : both.odd);
          }
        }
      }
    });
    OCTAVO_FOR_TILE (r, v) products[r][v] = sums[r][v];
  }

 private:
  // No multiple of 4 KB, so that the planes share no cache sets. A plane's last vector may overhang.
  static constexpr Index kPlaneBytes = Index{30} * 1024, kPlaneStride = kPlaneBytes + kVectorBytes;
  alignas(64) uint8_t planes_[2 * kPlaneStride];
  const CodeRows& left_;
  const Index depth_;
  Index first_ = 0;
};

}  // namespace
}  // namespace octavo
