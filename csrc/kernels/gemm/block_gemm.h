// Products in which both sides have a scale for each block of the depth. A block's sum is an exact integer, which is
// scaled and added to a float total.
//
// A few rows, as when a decoder adds a token, are bound by bandwidth. The `decode` functions unpack the weights for
// them in registers, and read those once as one stream. More rows, as in a prompt, first unpack a group of columns into
// scratch, and share that. Both compute the same integers, hence the same bits.
#pragma once

#include "kernels/gemm/block_panel.h"

#if defined(OCTAVO_MULTIPLIES_BYTES) || defined(OCTAVO_VNNI_ENCODING)
#define OCTAVO_DECODES_NIBBLES
#include "kernels/gemm/nibble_blocks.h"
#endif

namespace octavo {
namespace {

template <int Bits>
OCTAVO_INLINE I32 dot_sixteen(I32 sums, const uint8_t* codes, const I32* quads) {
#ifdef OCTAVO_MULTIPLIES_BYTES
  if constexpr (Bits == 4) return dot_nibbles(sums, codes, quads);
#endif
  OCTAVO_UNROLL for (int i = 0; i < 4; ++i) { sums = dot(sums, quad_at(codes + i * kQuad), signed_quads(quads[i])); }
  return sums;
}

// Adds the panel's next 16 weights of each column to `weight_sums`, and their products with the rows' codes to `sums`.
template <int Bits, int Rows>
OCTAVO_INLINE void decode_sixteen(BlockPanel<Bits>& panel, const uint8_t* codes, const Index (&starts)[Rows],
                                  I32 (&sums)[Rows], I32& weight_sums) {
#ifdef OCTAVO_MULTIPLIES_BY_LANE
  IntRegister runs[Rows];
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { runs[r] = offset_codes(load_run<kLaneBytes>(codes + starts[r])); }
  OCTAVO_UNROLL for (int first = 0; first < 4; first += 2) {
    panel.next_registers([&](int quad, int p, IntRegister weights) OCTAVO_ALWAYS {
      weight_sums.part[p] = dot(weight_sums.part[p], offset_codes(splat_byte(1 + kCodeOffset).part[0]), weights);
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        sums[r].part[p] = dot_by_lane(sums[r].part[p], weights, runs[r], first + quad);
      }
    });
  }
#else
  static constexpr uint8_t kOnes[kLanes] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  I32 quads[4];
  panel.next(quads);
  panel.next(quads + 2);
  weight_sums = dot_sixteen<Bits>(weight_sums, kOnes, quads);
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { sums[r] = dot_sixteen<Bits>(sums[r], codes + starts[r], quads); }
#endif
}

template <int Bits, int Rows>
__attribute__((noinline)) void decode_rows(const BlockProduct& p, const FloatFinish& finish, Index row, Index columns) {
  const CodeRows left = p.left;
  const BlockGrids grids = p.grids;
  const int shift = __builtin_ctz(static_cast<unsigned>(grids.block));
  Index starts[Rows];
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { starts[r] = row_start(left, row + r) - left.codes; }
  for (Index column = 0; column < columns; column += kPanel) {
    BlockPanel<Bits> panel(p.weights, column / kPanel);
    F32 totals[Rows][1] = {};
    for (Index segment = 0; segment < left.segments; ++segment) {
      const Index first = left.segment_offsets[segment];
      for (Index k = first; k < first + left.depth; k += grids.block) {
        panel.begin(grids.block);
        I32 sums[Rows] = {}, weight_sums = splat_int(0);
        for (Index at = k; at < k + grids.block; at += kLanes)
          decode_sixteen(panel, left.codes + at, starts, sums, weight_sums);
        OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
          const Index grid = (starts[r] + k) >> shift;
          I32 sum = sums[r] - weight_sums * splat_int(grids.zeros[grid] - kCodeOffset);
          if (Bits == 8 && grids.sums) sum = sum - panel.zero * splat_int(grids.sums[grid]);
          totals[r][0] = fma(to_float(sum), panel.scale * splat(grids.scales[grid]), totals[r][0]);
        }
      }
    }
    finish_totals(totals, p, finish, {row, 1, column, up_to(columns - column, kPanel)}, row);
  }
}

template <int Bits>
void decode(const BlockProduct& p, const FloatFinish& finish, Index rows, Index columns) {
  // Rows that do not fit in registers read the weights again, from L2, since a task takes few of them.
  constexpr int kMost = lesser(4, kDotSums / 2);
  for (Index row = 0; row < rows; row += kMost) {
    const int count = up_to(rows - row, kMost);
    if (count == 1) decode_rows<Bits, 1>(p, finish, row, columns);
    if (count == 2) decode_rows<Bits, lesser(2, kMost)>(p, finish, row, columns);
    if (count == 3) decode_rows<Bits, lesser(3, kMost)>(p, finish, row, columns);
    if (count == 4) decode_rows<Bits, lesser(4, kMost)>(p, finish, row, columns);
  }
}

// With 32 registers the float totals stay in them too. With 16 they wait on the stack between blocks.
constexpr int kBlockSums = kTileSums >= 16 ? kTileSums / 2 : kDotSums;
constexpr int kBlockWidth = lesser(2, kTileWidth);

// The vectors that a quad of weights takes once it is unpacked.
#ifdef OCTAVO_WIDENS_QUADS
constexpr int unpacked_size(int bits) { return bits == 8 ? 2 : 1; }
#else
constexpr int unpacked_size(int /*bits*/) { return 1; }
#endif

class PromptTiles {
 public:
  PromptTiles(const BlockProduct& product, const FloatFinish& finish) : product_(product), finish_(finish) {}

  // For each block, scratch gets every vector's terms, and then the quads in the order that a tile reads them.
  template <int Bits>
  __attribute__((noinline)) void unpack(Index column, int vecs, Index tiles) {
    const BlockWeights& w = product_.weights;
    const Index block = product_.grids.block, block_vectors = (kTerms + block / kQuad * unpacked_size(Bits)) * vecs;
    const auto ones = offset_quads(splat_byte(1 + kCodeOffset));
    for (int v = 0; v < vecs; ++v) {
      BlockPanel<Bits> panel(w, column / kPanel + v);
      I32* out = static_cast<I32*>(product_.scratch) + v;
      for (Index k = 0; k < w.depth; k += block, out += block_vectors) {
        panel.begin(block);
        I32 sums[2] = {};
        for (Index quad = 0; quad < block / kQuad; quad += 2) {
          I32 quads[2];
          panel.next(quads);
#ifdef OCTAVO_MULTIPLIES_MATRICES
          store_zipped(out + kTerms + quad, out + kTerms + quad + 1, quads[0], quads[1]);
#endif
          OCTAVO_UNROLL for (int i = 0; i < 2; ++i) {
#ifndef OCTAVO_MULTIPLIES_MATRICES
            put<Bits>(out + (kTerms + (quad + i) * unpacked_size(Bits)) * vecs, vecs, quads[i]);
#endif
            sums[i] = dot(sums[i], ones, signed_quads(quads[i]));
          }
        }
        out[0] = splat_int(0) - sums[0] - sums[1];
        out[vecs] = bits_of(panel.scale);
        out[Index{2} * vecs] = panel.zero;
      }
    }
    const Index panel_bytes = w.depth * kPanel * Bits / 8;
    const Index turns = tiles * w.depth / (2 * Index{kQuad});
    ahead_ =
        Lookahead(w.codes + column / kPanel * panel_bytes, vecs * panel_bytes, vecs * panel_bytes, w.codes_end, turns);
  }

  template <int Rows, int Vecs>
  __attribute__((noinline)) void run(const Strip strip) {
    const CodeRows left = product_.left;
    const BlockGrids grids = product_.grids;
    const int shift = __builtin_ctz(static_cast<unsigned>(grids.block));
    Lookahead ahead = ahead_;
    for (Index row = strip.row; row < strip.row + strip.tiles * Rows; row += Rows) {
      finish_.prefetch<Rows, Vecs>(row, strip.column);
      const uint8_t* rows[Rows];
      Index first_grids[Rows];
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        rows[r] = row_start(left, row + r);
        first_grids[r] = (rows[r] - left.codes) >> shift;
      }
      F32 totals[Rows][Vecs] = {};
      const I32* unpacked = static_cast<const I32*>(product_.scratch);
      for (Index segment = 0; segment < left.segments; ++segment) {
        const Index first = left.segment_offsets[segment];
        for (Index k = first; k < first + left.depth;) {
          const I32* terms = unpacked;
          const Index grid = k >> shift;
          I32 sums[Rows][Vecs];
          OCTAVO_FOR_TILE (r, v) sums[r][v] = times_zero(terms[v], grids.zeros[first_grids[r] + grid]);
          if (grids.sums) {
            OCTAVO_FOR_TILE (r, v)
              sums[r][v] = sums[r][v] - terms[2 * Vecs + v] * splat_int(grids.sums[first_grids[r] + grid]);
          }
          unpacked += kTerms * Vecs;
          multiply(sums, rows, k, k + grids.block, unpacked, ahead);
          OCTAVO_FOR_TILE (r, v) {
            totals[r][v] = fma(to_float(sums[r][v]),
                               from_bits(terms[Vecs + v]) * splat(grids.scales[first_grids[r] + grid]), totals[r][v]);
          }
        }
      }
      finish_totals(totals, product_, finish_, strip, row);
    }
    ahead_ = ahead;
  }

 private:
  static OCTAVO_INLINE I32 times_zero(I32 weight_sums, int32_t zero) {
#ifdef OCTAVO_VNNI_ENCODING
    return add_small_product(splat_int(0), splat_int(zero), weight_sums);
#else
    return weight_sums * splat_int(zero - kCodeOffset);
#endif
  }

  template <int Bits>
  static OCTAVO_INLINE void put(I32* to, [[maybe_unused]] int vecs, I32 quads) {
#ifdef OCTAVO_WIDENS_QUADS
    if constexpr (Bits == 8) {
      to[vecs] = signed_quads(quads).odd;
      quads = signed_quads(quads).even;
    }
#endif
    *to = quads;
  }

  // Advances `k` to `end`, and `unpacked` with it.
  template <int Rows, int Vecs>
  OCTAVO_INLINE void multiply(I32 (&sums)[Rows][Vecs], const uint8_t* (&rows)[Rows], Index& k, Index end,
                              const I32*& unpacked, Lookahead& ahead) const {
#ifdef OCTAVO_WIDENS_QUADS
    if (product_.weights.bits == 8) {
      const Index plane = product_.grids.plane;
      Index at[2] = {k + plane, k + 2 * plane};
      for (; k != end; k += 2 * Index{kQuad}) {
        ahead.advance();
        // Otherwise the compiler keeps an address for each row and plane, and runs out of registers.
        asm("" : "+r"(at[0]), "+r"(at[1]));
        OCTAVO_UNROLL for (int i = 0; i < 4; at[i++ % 2] += kQuad, unpacked += Vecs) {
          OCTAVO_FOR_TILE (r, v)
            sums[r][v] = dot_pairs(sums[r][v], splat_int(read<int32_t>(rows[r] + at[i % 2])), unpacked[v]);
        }
      }
      return;
    }
#endif
#ifdef OCTAVO_MULTIPLIES_BY_LANE
    const auto for_sixteens = [&](auto add) OCTAVO_ALWAYS {
      do {
        ahead.advance();
        ahead.advance();
        add(reinterpret_cast<const int8_t*>(unpacked));
        k += kLanes, unpacked += 4;
      } while (k != end);
    };
#ifdef OCTAVO_MULTIPLIES_MATRICES
    MatrixTile<Rows> tile;
    tile.take(sums);
    for_sixteens([&](const int8_t* weights) OCTAVO_ALWAYS { tile.add_zipped(rows, k, weights); });
    tile.give(sums);
#else
    for_sixteens([&](const int8_t* weights) OCTAVO_ALWAYS { add_by_lane<4>(sums, rows, k, weights, 0); });
#endif
#elif !defined(OCTAVO_MULTIPLIES_BYTES)  // On x86 without VNNI, 4-bit weights go to NibbleTiles.
    do {
      ahead.advance();
      OCTAVO_UNROLL for (int i = 0; i < 2; ++i, k += kQuad, unpacked += Vecs) {
        SignedQuads weights[Vecs];
        OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { weights[v] = signed_quads(unpacked[v]); }
        OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
          const UnsignedQuads a = quad_at(rows[r] + k);
          OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { sums[r][v] = dot(sums[r][v], a, weights[v]); }
        }
      }
    } while (k != end);
#endif
  }

  static constexpr Index kTerms = 3;  // Minus the weights' sum, their scale, and their zero point.
  static_assert(kBlockWidth * (kTerms + kLanes / kQuad * unpacked_size(8)) * kVectorBytes <= kBlockScratch * kLanes);

  const BlockProduct& product_;
  const FloatFinish& finish_;
  Lookahead ahead_;
};

void block_gemm(const BlockProduct& product, const Epilogue& epilogue, Index rows, Index columns) {
  const FloatFinish finish(epilogue);
  const bool nibbles = product.weights.bits == 4;
#ifdef OCTAVO_DECODES_NIBBLES
  if (nibbles && rows == 1 && product.grids.sums) return decode_nibbles(product, finish, columns);
#endif
#ifdef OCTAVO_MULTIPLIES_BYTES
  if (nibbles && rows > kNibbleRows) return multiply_nibble_tiles(product, finish, rows, columns);
#endif
  if (rows <= kDecodeRows)
    return nibbles ? decode<4>(product, finish, rows, columns) : decode<8>(product, finish, rows, columns);
  PromptTiles tiles(product, finish);
  cover_columns<kBlockSums, kBlockWidth>(rows, columns, [&](auto vecs, Index column, int last_lanes) OCTAVO_ALWAYS {
    if constexpr (vecs <= kBlockWidth) {
      const Index count = rows / full_rows(kBlockSums, vecs);
      nibbles ? tiles.unpack<4>(column, vecs, count) : tiles.unpack<8>(column, vecs, count);
      cover_rows<kBlockSums, vecs>(tiles, rows, column, last_lanes);
    }
  });
}

template <int Bits>
void dequantize_panels(const BlockWeights& w, Index panels, float* packed) {
  for (Index index = 0; index < panels; ++index) {
    BlockPanel<Bits> panel(w, index);
    for (Index k = 0; k < w.depth; k += 2 * Index{kQuad}) {
      I32 quads[2];
      panel.begin(2 * Index{kQuad});
      panel.next(quads);
      OCTAVO_UNROLL for (int i = 0; i < 2 * kQuad; ++i, packed += kPanel) {
        const I32 weight = (quads[i / kQuad] << (24 - 8 * (i % kQuad))) >> 24;
        store(packed, to_float(Bits == 8 ? weight - panel.zero : weight) * panel.scale);
      }
    }
  }
}

void dequantize_blocks(const BlockWeights& weights, Index panels, float* packed) {
  weights.bits == 4 ? dequantize_panels<4>(weights, panels, packed) : dequantize_panels<8>(weights, panels, packed);
}

}  // namespace
}  // namespace octavo
