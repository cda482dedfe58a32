// The two ways in which the integer tile reads its left side: as codes, or widened beforehand.
#pragma once

#include "kernels/tile.h"

namespace octavo {
namespace {

#ifdef OCTAVO_WIDENS_QUADS
constexpr int kDotSums = greater(2, kTileSums * 2 / 3);  // Widened operands take twice the registers.
#else
constexpr int kDotSums = kTileSums;
#endif

OCTAVO_INLINE const uint8_t* row_start(const CodeRows& left, Index row) {
  return left.codes + (left.row_offsets ? left.row_offsets[row] : row * left.stride);
}
OCTAVO_INLINE Index run_bytes(const CodeRows& left) { return (left.depth + kQuad - 1) / kQuad * kQuad; }
OCTAVO_INLINE Index row_bytes(const CodeRows& left) { return left.segments * run_bytes(left); }

// The panels of one group of columns.
struct Panels {
  const int8_t* weights;
  Index bytes;  // Of each.
  Lookahead ahead;
};

// Calls step(k, panel) for each quad of the depth, where `k` is its offset in a row and panel(v) loads its weights.
template <class Step>
OCTAVO_INLINE void for_steps(const CodeRows& left, Panels& panels, Step step) {
  const int8_t* weights = panels.weights;
  const Index panel_bytes = panels.bytes, run = run_bytes(left);
  Lookahead ahead = panels.ahead;
  for (Index segment = 0; segment < left.segments; ++segment) {
    const Index begin = left.segment_offsets[segment], end = begin + run;
    for (Index k = begin; k != end; k += kQuad, weights += kVectorBytes) {
      ahead.advance();
      step(k, [&](int v) OCTAVO_ALWAYS { return load_words(weights + v * panel_bytes); });
    }
  }
  panels.ahead.address = ahead.address;
}

struct PlainRows {
  static constexpr int kSums = kDotSums;
  static constexpr Index first = 0;  // NOLINT(readability-identifier-naming): a member in WidenedRows
  const CodeRows& left;

  template <int Rows, int Vecs>
  OCTAVO_INLINE void multiply(I32 (&sums)[Rows][Vecs], Index row, Panels& panels) const {
    const uint8_t* rows[Rows];
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = row_start(left, row + r); }
    for_steps(left, panels, [&](Index k, auto bytes) OCTAVO_ALWAYS {
      const auto codes = [&](int r) OCTAVO_ALWAYS { return unsigned_quads(splat_int(read<int32_t>(rows[r] + k))); };
      const auto panel = [&](int v) OCTAVO_ALWAYS { return signed_quads(bytes(v)); };
      // Hold whichever side is smaller, and stream the other past it.
      if constexpr (Rows < Vecs) {
        UnsignedQuads held[Rows];
        OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { held[r] = codes(r); }
        OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
          const SignedQuads b = panel(v);
          OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { sums[r][v] = dot(sums[r][v], held[r], b); }
        }
      } else {
        SignedQuads held[Vecs];
        OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { held[v] = panel(v); }
        OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
          const UnsignedQuads a = codes(r);
          OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { sums[r][v] = dot(sums[r][v], a, held[v]); }
        }
      }
    });
  }
};

#ifdef OCTAVO_WIDENS_QUADS

// Widening in the inner loop takes a third of the vector units. A few rows are widened once instead, into a plane of
// even codes and one of odd codes, which a broadcast then reads with no arithmetic. Taking the planes in turn also
// frees the registers for a full tile.
class WidenedRows {
 public:
  static constexpr int kSums = kTileSums;
  Index first = 0;

  explicit WidenedRows(const CodeRows& left) : left_(left), depth_(row_bytes(left)) {}

  // How many rows to widen at a time, or 0 if that would not pay or they would not fit.
  static Index capacity(const CodeRows& left, Index rows, Index columns) {
    constexpr Index kInL1 = 8192;
    const Index tile_bytes = kSums * row_bytes(left);
    if (rows < kSums || columns <= kLanes || tile_bytes == 0 || tile_bytes > kPlaneBytes) return 0;
    return kSums * greater<Index>(1, kInL1 / tile_bytes);
  }

  void widen(Index row, Index rows) {
    first = row;
    uint8_t* to = planes_[0];
    for (Index r = 0; r < rows; ++r) {
      for (Index segment = 0; segment < left_.segments; ++segment, to += run_bytes(left_)) {
        const uint8_t* run = row_start(left_, row + r) + left_.segment_offsets[segment];
        const auto split = [&](Index at, I32 bytes) OCTAVO_ALWAYS {
          store_words(to + at, unsigned_quads(bytes).even);
          store_words(to + at + sizeof planes_[0], unsigned_quads(bytes).odd);
        };
        Index at = 0;
        for (; at + kVectorBytes <= run_bytes(left_); at += kVectorBytes) split(at, load_words(run + at));
        for (; at < run_bytes(left_); at += kQuad) {
          const auto quad = read<uint32_t>(run + at);
          write(to + at, quad & 0x00FF00FFU);
          write(to + at + sizeof planes_[0], quad >> 8 & 0x00FF00FFU);
        }
      }
    }
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void multiply(I32 (&sums)[Rows][Vecs], Index row, Panels& panels) const {
    const uint8_t* rows[Rows];
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = planes_[0] + (row - first + r) * depth_; }
    const int8_t* weights = panels.weights;
    const Index panel_bytes = panels.bytes, depth = depth_;
    Lookahead ahead = panels.ahead;
    for (Index k = 0; k != depth; k += kQuad, weights += kVectorBytes) {
      ahead.advance();
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
        OCTAVO_UNROLL for (int plane = 0; plane < 2; ++plane) {
          const SignedQuads both = signed_quads(load_again(weights + v * panel_bytes));
          OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
            const I32 pairs = splat_int(read<int32_t>(rows[r] + k + plane * sizeof planes_[0]));
            sums[r][v] = dot_pairs(sums[r][v], pairs, plane == 0 ? both.even : both.odd);
          }
        }
      }
    }
    panels.ahead.address = ahead.address;
  }

 private:
  // The compiler would keep the first load for the second plane, and spill sums to make room for it.
  static OCTAVO_INLINE I32 load_again(const int8_t* from) {
    asm volatile("" : "+r"(from));
    return load_words(from);
  }

  static constexpr Index kPlaneBytes = 30 * 1024;  // Not a multiple of 4 KB, so that the planes share no cache sets.
  alignas(64) uint8_t planes_[2][kPlaneBytes];
  const CodeRows& left_;
  const Index depth_;
};

#endif

}  // namespace
}  // namespace octavo
