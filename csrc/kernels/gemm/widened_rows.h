// The integer tile's left side on x86 without VNNI, for any codes and any weights.
//
// Widening in the inner loop takes a third of the vector units. A few rows are widened once instead, into a plane of
// even codes and one of odd codes, which a broadcast then reads with no arithmetic. Taking the planes in turn also
// frees the registers for a full tile.
#pragma once

#include "kernels/gemm/staged_tiles.h"

namespace octavo {
namespace {

class WidenedRows {
 public:
  explicit WidenedRows(const CodeRows& left) : left_(left), depth_(row_bytes(left)) {}

  // Widens some rows from `first` on, and returns how many. 0 if they are too long.
  __attribute__((noinline)) Index prepare(Index first, Index rows) {
    constexpr Index kInL1 = 8192, kRowsToShareWeights = 56;
    rows = rows_that_fit(rows, lesser(kPlaneBytes / depth_, greater<Index>(kRowsToShareWeights, kInL1 / depth_)));
    first_ = first;
    // Short rows that follow each other share their vectors.
    const bool as_one = are_adjacent(left_);
    const Index run = as_one ? rows * depth_ : run_bytes(left_);
    const CodeRows left = left_;
    uint8_t* to = planes_;
    for (Index row = first; row < first + rows; row += as_one ? rows : 1) {
      const uint8_t* start = row_start(left, row);
      for (Index segment = 0; segment < left.segments; ++segment, to += run) {
        if (run <= OCTAVO_REGISTER_BYTES) {  // As in a network's first layer.
          const UnsignedQuads codes =
              unsigned_quads(load_quads(start + left.segment_offsets[segment], static_cast<int>(run) / kQuad));
          write(to, codes.even.part[0]);
          write(to + kPlaneStride, codes.odd.part[0]);
          continue;
        }
        all_pieces(start + left.segment_offsets[segment], run, [&](Index at, I32 codes) OCTAVO_ALWAYS {
          store_words(to + at, unsigned_quads(codes).even);
          store_words(to + at + kPlaneStride, unsigned_quads(codes).odd);
          return true;
        });
      }
    }
    return rows;
  }

  template <int Rows, int Vecs, int Parts>
  __attribute__((noinline)) void multiply(const StagedStrip& strip, Panels& panels) const {
    constexpr Index kFewestTiles = 3, kMostWidened = 256;  // Vectors, which take half of L1.
    if constexpr (Rows * Vecs == kTileSums && Rows >= kTileSums / kTileWidth) {
      // Widening the weights takes an eighth of a tile's time, so tiles that share them have it done once.
      if (strip.tiles >= kFewestTiles && depth_ / kQuad * 2 * Vecs <= kMostWidened) {
        alignas(64) I32 widened[kMostWidened];
        for (Index k = 0, at = 0; k < depth_; k += kQuad) {
          OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v, at += 2) {
            const SignedQuads both = signed_quads(panels.at(v, k));
            store_words(widened + at, both.even);
            store_words(widened + at + 1, both.odd);
          }
        }
        return multiply<Rows, Vecs, Parts>(strip, panels, [&](Index k, int v, int plane, auto) OCTAVO_ALWAYS {
          return load_words(reinterpret_cast<const char*>(widened + 2 * v + plane) + k * (2 * Vecs * kPanel));
        });
      }
    }
    multiply<Rows, Vecs, Parts>(strip, panels, [](Index, int v, int plane, auto panel) OCTAVO_ALWAYS {
      return plane == 0 ? signed_quads(panel(v)).even : signed_quads(panel(v)).odd;
    });
  }

 private:
  template <int Rows, int Vecs, int Parts, class Weights>
  OCTAVO_INLINE void multiply(const StagedStrip& strip, Panels& shared, Weights weights) const {
    const Index first = first_, depth = depth_;
    Panels panels = shared;
    const auto add_up = [&](I32(&sums)[Rows][Vecs], Index row) OCTAVO_ALWAYS {
      const uint8_t* rows[Rows];
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = planes_ + (row - first + r) * depth; }
      for_quads(depth, panels, [&](Index k, auto panel) OCTAVO_ALWAYS {
        OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
          OCTAVO_UNROLL for (int plane = 0; plane < 2; ++plane) {
            forget_loads();
            const I32 held = weights(k, v, plane, panel);
            OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
              add_broadcast_pairs<Parts>(sums[r][v].part, rows[r] + k + plane * kPlaneStride, held.part);
            }
          }
        }
      });
    };
    stage_tiles<Rows, Vecs, Parts>(strip, add_up, [](auto, Index) {});
    shared.ahead = panels.ahead;
  }

  // No multiple of 4 KB, so that the planes share no cache sets. A plane's last vector may overhang.
  static constexpr Index kPlaneBytes = Index{30} * 1024, kPlaneStride = kPlaneBytes + kVectorBytes;
  alignas(64) uint8_t planes_[2 * kPlaneStride];
  const CodeRows& left_;
  const Index depth_;
  Index first_ = 0;
};

}  // namespace
}  // namespace octavo
