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

class InterleavedRows {
 public:
  static constexpr int kSums = 4;

  explicit InterleavedRows(const CodeRows& left) : left_(left), quads_(row_bytes(left) / kQuad) {}

  // Copies some rows from `row` on, and returns how many. 0 if they are too long.
  Index prepare(Index row, Index rows) {
    if (quads_ > kMostQuads) return 0;
    rows = lesser(rows, kSums * (kMostTileQuads / quads_));
    first_ = row;
    int32_t* to = codes_;
    for (Index tile = 0; tile < rows; tile += kSums) {
      const uint8_t* starts[kSums];
      // A short tile repeats its last row.
      OCTAVO_UNROLL for (int r = 0; r < kSums; ++r) { starts[r] = row_start(left_, row + lesser(tile + r, rows - 1)); }
      for (Index segment = 0; segment < left_.segments; ++segment) {
        const Index begin = left_.segment_offsets[segment];
        to = copy_runs(starts, begin, begin + run_bytes(left_), to);
      }
    }
    return rows;
  }

  // Every tile starts at a multiple of four rows from `first_`.
  template <int Rows, int Vecs>
  OCTAVO_INLINE void multiply(I32 (&sums)[Rows][Vecs], Index row, Panels& panels) const {
    const int32_t* codes = codes_ + (row - first_) / kSums * quads_ * kQuadWords;
    OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
      const int8_t* panel = panels.weights + v * panels.bytes;
      if (panel != copied_) copy_panel(panel);
#ifdef OCTAVO_SIGNED_DOT
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { sums[r][v] = sums[r][v] - error_; }
#endif
      OCTAVO_UNROLL for (int half = 0; half < 2; ++half) {
        pass<Rows, Vecs>(&sums[0][v], half * kHalf, codes, codes + quads_ * kQuadWords, weights_[half]);
      }
    }
  }

 private:
  static constexpr int kHalf = kParts / 2;
  static constexpr Index kMostTileQuads = 8192, kMostQuads = 2048;  // Half a megabyte of stack.

  // The words that one quad becomes. Widened, it has its even and then its odd codes, as pairs of 16 bits.
  static constexpr int kPlanes = kPreparesRows ? 2 : 1;
  static constexpr int kQuadWords = kPlanes * kSums;

  static OCTAVO_INLINE int32_t* copy_runs(const uint8_t* (&rows)[kSums], Index at, Index end, int32_t* to) {
    const auto append = [&](v128_t quads) OCTAVO_ALWAYS {
#ifdef OCTAVO_SIGNED_DOT
      write(to, lowered_codes(quads));
#else
      write(to, quads & 0x00FF00FF);
      write(to + kSums, wasm_u16x8_shr(quads, 8));
#endif
      to += kQuadWords;
    };
    for (; at + OCTAVO_REGISTER_BYTES <= end; at += OCTAVO_REGISTER_BYTES) {
      const auto a = read<v128_t>(rows[0] + at), b = read<v128_t>(rows[1] + at);
      const auto c = read<v128_t>(rows[2] + at), d = read<v128_t>(rows[3] + at);
      const v128_t low01 = wasm_i32x4_shuffle(a, b, 0, 4, 1, 5), high01 = wasm_i32x4_shuffle(a, b, 2, 6, 3, 7);
      const v128_t low23 = wasm_i32x4_shuffle(c, d, 0, 4, 1, 5), high23 = wasm_i32x4_shuffle(c, d, 2, 6, 3, 7);
      append(wasm_i64x2_shuffle(low01, low23, 0, 2));
      append(wasm_i64x2_shuffle(low01, low23, 1, 3));
      append(wasm_i64x2_shuffle(high01, high23, 0, 2));
      append(wasm_i64x2_shuffle(high01, high23, 1, 3));
    }
    for (; at < end; at += kQuad) {
      const auto quad = [&](int r) OCTAVO_ALWAYS { return read<int32_t>(rows[r] + at); };
      append(v128_t{quad(0), quad(1), quad(2), quad(3)});
    }
    return to;
  }

  __attribute__((noinline)) void copy_panel(const int8_t* panel) const {
    copied_ = panel;
#ifdef OCTAVO_SIGNED_DOT
    I32 error = splat_int(0);
    for (Index at = 0; at < quads_ * kHalf; at += kHalf, panel += kVectorBytes) {
      const I32 quads = load_words(panel);
      error = add_lowering_error(error, quads);
      OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) { weights_[p / kHalf][at + p % kHalf] = quads.part[p]; }
    }
    error_ = error;
#else
    for (Index at = 0; at < quads_ * 2 * kHalf; at += 2 * kHalf, panel += kVectorBytes) {
      const SignedQuads both = signed_quads(load_words(panel));
      OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
        weights_[p / kHalf][at + p % kHalf] = both.even.part[p];
        weights_[p / kHalf][at + kHalf + p % kHalf] = both.odd.part[p];
      }
    }
#endif
  }

  // Adds to registers `part` and `part + 1` of a column of the tile. Not inlined, so that nothing else wants registers.
  template <int Rows, int Vecs>
  __attribute__((noinline)) static void pass(I32* tile, int part, const int32_t* codes, const int32_t* end,
                                             const v128_t* weights) {
    v128_t sums[Rows][kHalf];
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
      OCTAVO_UNROLL for (int p = 0; p < kHalf; ++p) { sums[r][p] = tile[r * Vecs].part[part + p]; }
    }
    // Unrolled, the compiler would interleave the turns' products, and V8 would spill.
#pragma clang loop unroll(disable)
    do {
      // Hidden from loop strength reduction, after which no offset would fold into its load.
      asm("" : "+r"(codes), "+r"(weights));
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        const v128_t word = wasm_v128_load32_splat(codes + r);
        OCTAVO_UNROLL for (int p = 0; p < kHalf; ++p) {
#ifdef OCTAVO_SIGNED_DOT
          sums[r][p] = signed_dot(sums[r][p], weights[p], word);
#else
          sums[r][p] = add_pairs(sums[r][p], word, weights[p]);
#endif
        }
      }
      weights += kHalf;
      codes += kSums;
    } while (codes != end);
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
      OCTAVO_UNROLL for (int p = 0; p < kHalf; ++p) { tile[r * Vecs].part[part + p] = sums[r][p]; }
    }
  }

  alignas(64) int32_t codes_[kMostTileQuads * kQuadWords];
  // Each half of the panel `copied_`, in the same order.
  alignas(64) mutable v128_t weights_[2][kMostQuads * kPlanes * kHalf];
  mutable const int8_t* copied_ = nullptr;
#ifdef OCTAVO_SIGNED_DOT
  mutable I32 error_;
#endif
  const CodeRows& left_;
  const Index quads_;
  Index first_ = 0;
};

// Leaves in `rest` what is better done with the codes in place.
void multiply_prepared(const Int8Product& product, const Epilogue& epilogue, Area& rest) {
  if (rest.rows < InterleavedRows::kSums) return;
  InterleavedRows rows(product.left);
  Int8Tiles tiles(product, rows, epilogue);
  cover_prepared(rows, tiles, rest);
}

}  // namespace
}  // namespace octavo
