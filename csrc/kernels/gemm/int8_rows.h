// How the integer tile reads its left side. PlainRows works on every ISA. The other files named *rows.h have faster
// ways for some of them.
#pragma once

#include "kernels/gemm/tile.h"

namespace octavo {
namespace {

#ifdef OCTAVO_WIDENS_QUADS
constexpr int kDotSums = greater(2, kTileSums * 2 / 3);  // Widened operands take twice the registers.
constexpr bool kPreparesRows = true;
#else
constexpr int kDotSums = kTileSums;
constexpr bool kPreparesRows = false;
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

  // The quads that start at `depth`.
  [[nodiscard]] OCTAVO_INLINE I32 at(int v, Index depth) const {
    return load_words(weights + v * bytes + depth * kPanel);
  }
};

// Calls body(k, panel) for each quad of the depth, where `k` is its offset in a row and panel(v) loads its weights.
template <class Body>
OCTAVO_INLINE void for_quads(const Index* starts, Index segments, Index run, Panels& panels, Body body) {
  const int8_t* weights = panels.weights;
  const Index panel_bytes = panels.bytes;
  Lookahead ahead = panels.ahead;
  for (Index segment = 0; segment < segments; ++segment) {
    const Index begin = starts[segment], end = begin + run;
    for (Index k = begin; k != end; k += kQuad, weights += kVectorBytes) {
      ahead.advance();
      body(k, [&](int v) OCTAVO_ALWAYS { return load_words(weights + v * panel_bytes); });
    }
  }
  panels.ahead.address = ahead.address;
}
template <class Body>
OCTAVO_INLINE void for_quads(const CodeRows& left, Panels& panels, Body body) {
  for_quads(left.segment_offsets, left.segments, run_bytes(left), panels, body);
}
// For a copy whose rows are one run of `depth` bytes.
template <class Body>
OCTAVO_INLINE void for_quads(Index depth, Panels& panels, Body body) {
  const Index start = 0;
  for_quads(&start, 1, depth, panels, body);
}

// Reads the codes in place.
struct PlainRows {
  static constexpr int kSums = kDotSums;
  const CodeRows& left;

  template <int Rows, int Vecs>
  OCTAVO_INLINE void multiply(I32 (&sums)[Rows][Vecs], Index row, Panels& panels) const {
    const uint8_t* rows[Rows];
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = row_start(left, row + r); }
    // One or two sums are bound by the latency of `dot`, so a second set takes every other quad.
    constexpr bool kTakesTurns = !kPreparesRows && Rows * Vecs * kParts <= 2;
    I32 waiting[Rows][Vecs] = {};
    for_quads(left, panels, [&](Index k, auto bytes) OCTAVO_ALWAYS {
      const auto codes = [&](int r) OCTAVO_ALWAYS { return unsigned_quads(splat_int(read<int32_t>(rows[r] + k))); };
      const auto panel = [&](int v) OCTAVO_ALWAYS { return signed_quads(bytes(v)); };
      if constexpr (kTakesTurns) {
        OCTAVO_FOR_TILE (r, v) {
          const I32 next = waiting[r][v];
          waiting[r][v] = dot(sums[r][v], codes(r), panel(v));
          sums[r][v] = next;
        }
      } else if constexpr (Rows < Vecs) {  // Hold whichever side is smaller, and stream the other past it.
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
    if constexpr (kTakesTurns) {
      OCTAVO_FOR_TILE (r, v) sums[r][v] = sums[r][v] + waiting[r][v];
    }
  }
};

#ifdef OCTAVO_MULTIPLIES_BYTES

// Whether the rows make one run of bytes.
OCTAVO_INLINE bool are_adjacent(const CodeRows& left) {
  return !left.row_offsets && left.segments == 1 && left.stride == run_bytes(left);
}

// Calls take(at, codes) on the vectors of a run of whole quads, until it returns false. Zeros fill up the last.
template <class Take>
OCTAVO_INLINE bool all_pieces(const uint8_t* run, Index bytes, Take take) {
  Index at = 0;
  for (; at + kVectorBytes <= bytes; at += kVectorBytes) {
    if (!take(at, load_words(run + at))) return false;
  }
  return at == bytes || take(at, load_quads(run + at, static_cast<int>(bytes - at) / kQuad));
}

// Sets each sum to add(sum, r, panel(v)). With 16 registers, there is room for one vector of weights at a time.
template <int Rows, int Vecs, class Panel, class Add>
OCTAVO_INLINE void add_quad(I32 (&sums)[Rows][Vecs], Panel panel, Add add) {
  constexpr int kHeld = kParts > 1 ? 1 : Vecs;
  OCTAVO_UNROLL for (int first = 0; first < Vecs; first += kHeld) {
    if (first > 0 && Rows * Vecs + 1 >= kTileSums) forget_loads();
    I32 held[kHeld];
    OCTAVO_UNROLL for (int v = 0; v < kHeld; ++v) { held[v] = panel(first + v); }
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
      OCTAVO_UNROLL for (int v = 0; v < kHeld; ++v) { sums[r][first + v] = add(sums[r][first + v], r, held[v]); }
    }
  }
}

// Rounds `most` rows down to a multiple of every tile's height. If they are too few for that, of the widest tile's.
constexpr Index whole_tiles(Index most) {
  constexpr Index kWidestRows = kTileSums / kTileWidth;
  return most >= kTileSums ? most / kTileSums * kTileSums : most / kWidestRows * kWidestRows;
}
constexpr Index rows_that_fit(Index rows, Index most) { return rows <= most ? rows : whole_tiles(most); }

#endif

}  // namespace
}  // namespace octavo
