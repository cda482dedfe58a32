// Products with 4-bit weights on x86, where unpacking and widening would take longer than multiplying. Each block's
// sum is the same integer as in block_gemm.h, so the bits are the same.
#pragma once

#include "kernels/gemm/block_panel.h"

namespace octavo {
namespace {

// Adds a * b, where a is from 0 to 32,767 and b fits 16 bits. On Intel's CPUs a 32-bit product costs twice as much.
OCTAVO_INLINE I32 add_small_product(I32 sums, I32 a, I32 b) {
  OCTAVO_EACH_PART(I32, add_pairs(sums.part[p], a.part[p], b.part[p]));
}

// Keeps the compiler from putting off a sum, whose terms would then take all the registers.
OCTAVO_INLINE I32 in_registers(I32 v) {
  OCTAVO_FOR_PARTS(asm("" : "+v"(v.part[p])));
  return v;
}

// Adds the four bytes of each lane, which are unsigned.
OCTAVO_INLINE I32 add_lane_bytes(I32 sums, I32 bytes) {
#ifdef OCTAVO_MULTIPLIES_BYTES
  return dot_saturating(sums, bytes, splat_byte(1));
#else
  return dot(sums, unsigned_quads(bytes), signed_quads(splat_byte(1)));
#endif
}

// One row, which is all of a decoder's next token. The nibbles are multiplied as they are stored, and both zero points
// are taken off the block's sum. That needs the sum of the row's levels, and that of the nibbles, which fits in bytes.
template <int Block>
__attribute__((noinline)) void decode_nibbles(const BlockProduct& p, const FloatFinish& finish, Index columns) {
  constexpr uintptr_t kAhead = 4096;  // The hardware's prefetch stops at each page.
  const CodeRows left = p.left;
  const BlockGrids grids = p.grids;
  const Index start = row_start(left, 0) - left.codes, weight_block = p.weights.block;
  const uint8_t *weights = p.weights.codes, *zeros = p.weights.zeros;
  const float* scales = p.weights.scales;
  for (Index column = 0; column < columns; column += kPanel) {
    F32 totals[1][1] = {};
    I32 zero = splat_int(8);
    Index left_in_block = 0;
    for (Index segment = 0; segment < left.segments; ++segment) {
      const Index first = (start + left.segment_offsets[segment]) / Block;
      for (Index grid = first; grid < first + left.depth / Block; ++grid, left_in_block -= Block) {
        if (left_in_block == 0) {
          prefetch_to_l2(reinterpret_cast<uintptr_t>(scales) + kAhead / 4);
          scales += kPanel, left_in_block = weight_block;
          if (zeros) zero = load_codes(zeros), zeros += kPanel;
        }
        I32 sums = splat_int(0), nibble_sums = splat_int(0);
        OCTAVO_UNROLL for (int at = 0; at < Block; at += kLanes) {
          [[maybe_unused]] I32 pairs;
          OCTAVO_UNROLL for (int i = 0; i < 4; i += 2, weights += kVectorBytes) {
            prefetch_to_l2(reinterpret_cast<uintptr_t>(weights) + kAhead);
            const I32 bytes = load_words(weights), low = bytes & splat_byte(15), high = (bytes >> 4) & splat_byte(15);
            const uint8_t* codes = left.codes + grid * Block + at + i * kQuad;
            nibble_sums = in_registers(nibble_sums + low + high);  // No byte carries: it gets to 240 at most.
#ifdef OCTAVO_MULTIPLIES_BYTES
            pairs = i == 0 ? multiply_bytes(quad_of(codes), low) : add_byte_products(pairs, quad_of(codes), low);
            pairs = add_byte_products(pairs, quad_of(codes + kQuad), high);
            if (i > 0) sums = sums + join_pairs(pairs);
#else
            sums = dot(dot(sums, quad_at(codes), signed_quads(low)), quad_at(codes + kQuad), signed_quads(high));
#endif
          }
        }
        const I32 excess = add_small_product(add_lane_bytes(splat_int(0), nibble_sums) * splat_int(grids.zeros[grid]),
                                             zero, splat_int(grids.sums[grid]));
        totals[0][0] = fma(to_float(sums - excess), load(scales - kPanel) * splat(grids.scales[grid]), totals[0][0]);
      }
    }
    finish_totals(totals, p, finish, {0, 1, column, up_to(columns - column, kPanel)}, 0);
  }
}

void decode_nibbles(const BlockProduct& product, const FloatFinish& finish, Index columns) {
  if (product.grids.block == kLanes) return decode_nibbles<kLanes>(product, finish, columns);
  if (product.grids.block == Index{2} * kLanes) return decode_nibbles<2 * kLanes>(product, finish, columns);
  decode_nibbles<4 * kLanes>(product, finish, columns);
}

#ifdef OCTAVO_MULTIPLIES_BYTES
// Many rows, without VNNI. Products are added in 16 bits, which takes two instructions for a quad, and are widened once
// for each span of the depth. A 16-bit sum has half of a span's products. It can hold 16 of them if the weights are
// within 8 of zero, and 8 if zero points move them further.
class NibbleTiles {
 public:
  NibbleTiles(const BlockProduct& product, const FloatFinish& finish) : product_(product), finish_(finish) {}

  // For each block, scratch gets every vector's terms, and then the quads in the order that a tile reads them.
  __attribute__((noinline)) void unpack(Index column, int vecs, Index tiles) {
    const BlockWeights& w = product_.weights;
    const Index block = product_.grids.block;
    for (int v = 0; v < vecs; ++v) {
      BlockPanel<4> panel(w, column / kPanel + v);
      I32* out = static_cast<I32*>(product_.scratch) + v;
      for (Index k = 0; k < w.depth; k += block) {
        panel.begin(block);
        I32 *terms = out, pairs = splat_int(0);
        out += kTerms * vecs;
        for (Index quad = 0; quad < block / kQuad; quad += 2) {
          I32 quads[2];
          panel.next(quads);
          OCTAVO_UNROLL for (int i = 0; i < 2; ++i, out += vecs) {
            store_words(out, quads[i]);
            pairs = add_byte_products(pairs, splat_byte(1), quads[i]);
          }
        }
        store_words(terms, splat_int(0) - join_pairs(pairs));
        store_words(terms + vecs, bits_of(panel.scale));
      }
    }
    const Index bytes = vecs * w.depth * kPanel / 2;
    ahead_ = Lookahead(w.codes + column * w.depth / 2, bytes, bytes, w.codes_end, tiles * w.depth / block);
  }

  template <int Rows, int Vecs>
  __attribute__((noinline)) void run(const Strip strip) {
    const CodeRows left = product_.left;
    const BlockGrids grids = product_.grids;
    const int shift = __builtin_ctz(static_cast<unsigned>(grids.block));
    const Index span = product_.weights.zeros ? kLanes : lesser(grids.block, Index{2} * kLanes);
    for (Index row = strip.row; row < strip.row + strip.tiles * Rows; row += Rows) {
      finish_.prefetch<Rows, Vecs>(row, strip.column);
      Index starts[Rows], first_grids[Rows];
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        starts[r] = row_start(left, row + r) - left.codes;
        first_grids[r] = starts[r] >> shift;
      }
      F32 totals[Rows][Vecs];
      I32 earlier[Rows][Vecs];
      OCTAVO_FOR_TILE (r, v) totals[r][v] = splat(0);
      // The registers are for the sums, so these stay in memory.
      asm("" : : "r"(totals), "r"(earlier), "r"(first_grids) : "memory");
      const I32* unpacked = static_cast<const I32*>(product_.scratch);
      for (Index segment = 0; segment < left.segments; ++segment) {
        const Index first = left.segment_offsets[segment];
        const float* scales = grids.scales + (first >> shift);
        const int32_t* zeros = grids.zeros + (first >> shift);
        for (const uint8_t *codes = left.codes + first, *end = codes + left.depth; codes != end; ++scales, ++zeros) {
          const I32* terms = unpacked;
          unpacked += kTerms * Vecs;
          ahead_.advance();
          I32 sums[Rows][Vecs];
          for (Index done = span;; done += span) {
            add_sixteen<true>(sums, codes, starts, unpacked);
            if (span > kLanes) add_sixteen<false>(sums, codes, starts, unpacked);
            OCTAVO_FOR_TILE (r, v) sums[r][v] = join_pairs(sums[r][v]);
            if (done > span) {
              OCTAVO_FOR_TILE (r, v) sums[r][v] = sums[r][v] + load_words(&earlier[r][v]);
            }
            if (done == grids.block) break;
            OCTAVO_FOR_TILE (r, v) store_words(&earlier[r][v], sums[r][v]);
          }
          OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
            const I32 weight_sums = in_registers(load_words(terms + v));
            OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
              sums[r][v] = in_registers(
                  bits_of(to_float(add_small_product(sums[r][v], splat_int(zeros[first_grids[r]]), weight_sums))));
            }
            const F32 scale = from_bits(in_registers(load_words(terms + Vecs + v)));
            OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
              auto* total = reinterpret_cast<float*>(&totals[r][v]);
              store(total, fma(from_bits(sums[r][v]), scale * splat(scales[first_grids[r]]), load(total)));
            }
          }
          asm("" : : : "memory");
        }
      }
      finish_totals(totals, product_, finish_, strip, row);
    }
  }

 private:
  // Advances `codes` and `unpacked`.
  template <bool Starts, int Rows, int Vecs>
  static OCTAVO_INLINE void add_sixteen(I32 (&pairs)[Rows][Vecs], const uint8_t*& codes, const Index (&starts)[Rows],
                                        const I32*& unpacked) {
    OCTAVO_UNROLL for (int i = 0; i < 4; ++i, unpacked += Vecs) {
      I32 weights[Vecs];
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { weights[v] = load_words(unpacked + v); }
      OCTAVO_FOR_TILE (r, v) {
        const I32 quad = quad_of(codes + starts[r]);
        pairs[r][v] =
            Starts && i == 0 ? multiply_bytes(quad, weights[v]) : add_byte_products(pairs[r][v], quad, weights[v]);
      }
      codes += kQuad;
      asm("" : "+r"(codes));  // Otherwise the compiler keeps an address for each row and quad.
    }
  }

  static constexpr Index kTerms = 2;  // Minus the weights' sum, and their scale.

  const BlockProduct& product_;
  const FloatFinish& finish_;
  Lookahead ahead_;
};

void multiply_nibble_tiles(const BlockProduct& product, const FloatFinish& finish, Index rows, Index columns) {
  constexpr int kWidth = lesser(2, kTileWidth), kSums = 6 * kWidth;  // Six rows leave just enough registers.
  NibbleTiles tiles(product, finish);
  cover_groups<kWidth>(kWidth, columns, [&](auto vecs, Index column, int last_lanes) OCTAVO_ALWAYS {
    tiles.unpack(column, vecs, rows / full_rows(kSums, vecs));
    cover_rows<kSums, vecs>(tiles, rows, column, last_lanes);
  });
}
#endif

}  // namespace
}  // namespace octavo
