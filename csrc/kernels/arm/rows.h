// How the integer tile reads its left side on Arm: in place, 16 codes of a row at a time.
#pragma once

#include "kernels/arm/by_lane.h"
#include "kernels/gemm/int8_rows.h"
#ifdef OCTAVO_MULTIPLIES_MATRICES
#include "kernels/arm/matrix_tile.h"
#endif

namespace octavo {
namespace {

// Walks along the depth of a tile's rows and of its panels.
class DepthWalk {
 public:
  Index k = 0;  // In a row.
  const int8_t* weights;

  OCTAVO_INLINE DepthWalk(const CodeRows& left, Panels& panels)
      : weights(panels.weights), left_(left), panels_(panels), ahead_(panels.ahead) {}

  template <class Body>
  OCTAVO_INLINE void for_segments(Body body) {
    const Index run = run_bytes(left_);
    for (Index segment = 0; segment < left_.segments; ++segment) {
      k = left_.segment_offsets[segment];
      end_ = k + run;
      body();
    }
    panels_.ahead.address = ahead_.address;
  }

  // Calls body() for as long as the segment has `Quads` quads left.
  template <int Quads, class Body>
  OCTAVO_INLINE void in_turns_of(Body body) {
    for (; k <= end_ - Quads * kQuad; k += Index{Quads} * kQuad, weights += Index{Quads} * kVectorBytes) {
      OCTAVO_UNROLL for (int quad = 0; quad < Quads; ++quad) ahead_.advance();
      body();
    }
  }

 private:
  const CodeRows& left_;
  Panels& panels_;
  Lookahead ahead_;
  Index end_ = 0;
};

class LaneRows {
 public:
  static constexpr int kSums = kTileSums;

  explicit LaneRows(const CodeRows& left) : left_(left) {}

  template <int Rows, int Vecs>
  OCTAVO_INLINE void multiply(I32 (&sums)[Rows][Vecs], Index row, Panels& panels) const {
    const uint8_t* rows[Rows];
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = row_start(left_, row + r); }
    const Index panel_bytes = panels.bytes;
    DepthWalk walk(left_, panels);
    walk.for_segments([&]() OCTAVO_ALWAYS {
      walk.in_turns_of<4>([&]() OCTAVO_ALWAYS { add_by_lane<4>(sums, rows, walk.k, walk.weights, panel_bytes); });
      walk.in_turns_of<1>([&]() OCTAVO_ALWAYS { add_by_lane<1>(sums, rows, walk.k, walk.weights, panel_bytes); });
    });
  }

 private:
  const CodeRows& left_;
};

#ifdef OCTAVO_MULTIPLIES_MATRICES

class MatrixRows {
 public:
  static constexpr int kSums = kTileSums;

  // Zipping a panel beforehand pays if a second tile uses it.
  MatrixRows(const CodeRows& left, Index rows)
      : left_(left), zips_(rows > kTileSums && row_bytes(left) <= kMostZippedDepth) {}

  template <int Rows, int Vecs>
  OCTAVO_INLINE void multiply(I32 (&sums)[Rows][Vecs], Index row, Panels& panels) const {
    if constexpr (Rows < kFewestRows) {
      LaneRows(left_).multiply(sums, row, panels);
    } else {
      const uint8_t* rows[Rows];
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = row_start(left_, row + r); }
      MatrixTile<Rows> tile;
      tile.take(sums);
      const int8_t* zipped = zipped_;
      DepthWalk walk(left_, panels);
      walk.for_segments([&]() OCTAVO_ALWAYS {
        if (zips_) {
          walk.in_turns_of<4>([&]() OCTAVO_ALWAYS {
            tile.add_zipped(rows, walk.k, zipped);
            zipped += kLaneBytes * kPanel;
          });
        }
        walk.in_turns_of<2>([&]() OCTAVO_ALWAYS { tile.template add_packed<2>(rows, walk.k, walk.weights); });
        walk.in_turns_of<1>([&]() OCTAVO_ALWAYS { tile.template add_packed<1>(rows, walk.k, walk.weights); });
      });
      tile.give(sums);
    }
  }

  // Zips the quads of a panel that `multiply` takes four at a time.
  void start_group(const int8_t* panel) const {
    const Index run = run_bytes(left_), whole = run / kLaneBytes * kLaneBytes;
    int8_t* to = zipped_;
    for (Index segment = 0; zips_ && segment < left_.segments; ++segment, panel += run * kPanel) {
      for (Index at = 0; at < whole * kPanel; at += Index{2} * kVectorBytes, to += Index{2} * kVectorBytes)
        store_zipped(to, to + kVectorBytes, load_words(panel + at), load_words(panel + at + kVectorBytes));
    }
  }

 private:
  static constexpr int kFewestRows = 4;            // For fewer, the zips would cost what the matrices save.
  static constexpr Index kMostZippedDepth = 8192;  // 128 KB of stack.

  alignas(64) mutable int8_t zipped_[kMostZippedDepth * kPanel];
  const CodeRows& left_;
  const bool zips_;
};

#endif

}  // namespace
}  // namespace octavo
