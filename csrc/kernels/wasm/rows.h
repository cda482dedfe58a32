// The integer tile's left side in WebAssembly, where a vector takes four of the 15 registers that V8 has on x86.
//
// A tile of whole vectors spills, so four rows pass over half a panel at a time: 8 registers of sums, 2 of weights, a
// broadcast and a product. The rows are widened beforehand and interleaved, so that one pointer serves them all. Each
// panel is widened once too, which leaves the inner loop nothing but products and sums.
//
// Where the engine multiplies signed bytes, nothing is widened. The rows' codes are lowered by 128 instead, and the
// error of that, which is the same for every row, is found once for each panel.
#pragma once

#include "kernels/gemm/int8_tiles.h"

namespace octavo {
namespace {

constexpr int kInterleaved = 4, kHalfParts = kParts / 2;

// Calls use(quads) along the depth, with one quad of each of four rows. A row beyond `last` repeats that one.
template <class Use>
OCTAVO_INLINE void interleave_rows(const CodeRows& left, Index row, Index last, Use use) {
  const uint8_t* rows[kInterleaved];
  OCTAVO_UNROLL for (int r = 0; r < kInterleaved; ++r) { rows[r] = row_start(left, lesser(row + r, last)); }
  for (Index segment = 0; segment < left.segments; ++segment) {
    Index at = left.segment_offsets[segment];
    const Index end = at + run_bytes(left);
    for (; at + OCTAVO_REGISTER_BYTES <= end; at += OCTAVO_REGISTER_BYTES) {
      const auto a = read<v128_t>(rows[0] + at), b = read<v128_t>(rows[1] + at);
      const auto c = read<v128_t>(rows[2] + at), d = read<v128_t>(rows[3] + at);
      const v128_t low01 = wasm_i32x4_shuffle(a, b, 0, 4, 1, 5), high01 = wasm_i32x4_shuffle(a, b, 2, 6, 3, 7);
      const v128_t low23 = wasm_i32x4_shuffle(c, d, 0, 4, 1, 5), high23 = wasm_i32x4_shuffle(c, d, 2, 6, 3, 7);
      use(wasm_i64x2_shuffle(low01, low23, 0, 2));
      use(wasm_i64x2_shuffle(low01, low23, 1, 3));
      use(wasm_i64x2_shuffle(high01, high23, 0, 2));
      use(wasm_i64x2_shuffle(high01, high23, 1, 3));
    }
    for (; at < end; at += kQuad) {
      const auto quad = [&](int r) OCTAVO_ALWAYS { return read<int32_t>(rows[r] + at); };
      use(v128_t{quad(0), quad(1), quad(2), quad(3)});
    }
  }
}

// Adds a product to the sums of half a panel, whose rows lie `Stride` registers apart. `to` may be `from`.
// Not inlined, so that nothing else wants registers.
template <int Rows, int Stride>
__attribute__((noinline)) void add_pass(const v128_t* from, v128_t* to, const v128_t* codes, const v128_t* end,
                                        const v128_t* weights) {
  v128_t sums[Rows][kHalfParts];
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
    OCTAVO_UNROLL for (int p = 0; p < kHalfParts; ++p) { sums[r][p] = from[r * Stride + p]; }
  }
  // Unrolled, the compiler would interleave the turns' products, and V8 would spill.
#pragma clang loop unroll(disable)
  do {
    // Hidden from loop strength reduction, after which no offset would fold into its load.
    asm("" : "+r"(codes), "+r"(weights));
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
      const v128_t word = wasm_v128_load32_splat(reinterpret_cast<const int32_t*>(codes) + r);
      OCTAVO_UNROLL for (int p = 0; p < kHalfParts; ++p) {
#ifdef OCTAVO_SIGNED_DOT
        sums[r][p] = signed_dot(sums[r][p], weights[p], word);
#else
        sums[r][p] = add_pairs(sums[r][p], word, weights[p]);
#endif
      }
    }
    weights += kHalfParts;
  } while (++codes != end);
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
    OCTAVO_UNROLL for (int p = 0; p < kHalfParts; ++p) { to[r * Stride + p] = sums[r][p]; }
  }
}

class InterleavedRows {
 public:
  static constexpr int kSums = kInterleaved;

  explicit InterleavedRows(const CodeRows& left) : left_(left), quads_(row_bytes(left) / kQuad) {}

  // Copies some rows from `row` on, and returns how many. 0 if they are too long.
  Index prepare(Index row, Index rows) {
    if (quads_ > kMostQuads) return 0;
    rows = lesser(rows, kSums * (kMostTileQuads / quads_));
    first_ = row;
    v128_t* to = codes_;
    for (Index tile = 0; tile < rows; tile += kSums) {
      interleave_rows(left_, row + tile, row + rows - 1, [&](v128_t quads) OCTAVO_ALWAYS {
#ifdef OCTAVO_SIGNED_DOT
        *to++ = lowered_codes(quads);
#else
        *to++ = quads & 0x00FF00FF;
        *to++ = wasm_u16x8_shr(quads, 8);
#endif
      });
    }
    return rows;
  }

  // Every tile starts at a multiple of four rows from `first_`.
  template <int Rows, int Vecs>
  OCTAVO_INLINE void multiply(I32 (&sums)[Rows][Vecs], Index row, Panels& panels) const {
    const v128_t* codes = codes_ + (row - first_) / kSums * quads_ * kPlanes;
    OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
      const int8_t* panel = panels.weights + v * panels.bytes;
      if (panel != copied_) copy_panel(panel);
#ifdef OCTAVO_SIGNED_DOT
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { sums[r][v] = sums[r][v] - error_; }
#endif
      OCTAVO_UNROLL for (int half = 0; half < 2; ++half) {
        v128_t* tile = sums[0][v].part + half * kHalfParts;
        add_pass<Rows, Vecs * kParts>(tile, tile, codes, codes + quads_ * kPlanes, weights_[half]);
      }
    }
  }

 private:
  static constexpr Index kMostTileQuads = 8192, kMostQuads = 2048;  // Half a megabyte of stack.

  // The registers that a quad of four rows becomes. Widened, it has its even codes and then its odd ones.
  static constexpr int kPlanes = kPreparesRows ? 2 : 1;

  __attribute__((noinline)) void copy_panel(const int8_t* panel) const {
    copied_ = panel;
#ifdef OCTAVO_SIGNED_DOT
    I32 error = splat_int(0);
    for (Index at = 0; at < quads_ * kHalfParts; at += kHalfParts, panel += kVectorBytes) {
      const I32 quads = load_words(panel);
      error = add_lowering_error(error, quads);
      OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) { weights_[p / kHalfParts][at + p % kHalfParts] = quads.part[p]; }
    }
    error_ = error;
#else
    for (Index at = 0; at < quads_ * 2 * kHalfParts; at += 2 * kHalfParts, panel += kVectorBytes) {
      const SignedQuads both = signed_quads(load_words(panel));
      OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
        weights_[p / kHalfParts][at + p % kHalfParts] = both.even.part[p];
        weights_[p / kHalfParts][at + kHalfParts + p % kHalfParts] = both.odd.part[p];
      }
    }
#endif
  }

  alignas(64) v128_t codes_[kMostTileQuads * kPlanes];
  // Each half of the panel `copied_`, in the same order.
  alignas(64) mutable v128_t weights_[2][kMostQuads * kPlanes * kHalfParts];
  mutable const int8_t* copied_ = nullptr;
#ifdef OCTAVO_SIGNED_DOT
  mutable I32 error_;
#endif
  const CodeRows& left_;
  const Index quads_;
  Index first_ = 0;
};

// Leaves in `rest` what is better done with the codes in place.
__attribute__((noinline)) void multiply_interleaved(const Int8Product& product, const Epilogue& epilogue, Area& rest) {
  if (rest.rows < InterleavedRows::kSums) return;
  InterleavedRows rows(product.left);
  Int8Tiles tiles(product, rows, epilogue);
  cover_prepared(rows, tiles, rest);
}

}  // namespace
}  // namespace octavo
