// The integer tile's left side on x86 without VNNI, for codes that cluster around their zero point.
//
// vpmaddubsw multiplies unsigned by signed bytes. Here the two sides change places: the weights are raised by 128 as
// they are loaded, and a copy of the rows has its zero point taken off, so that
//   sum((a - za)(w - zw)) = sum((a - za)(w + 128)) - (zw + 128) * sum(a - za)
// Whatever the weights, a pair cannot saturate while its two centered codes sum to at most 128 either way. A quad
// beyond that keeps only the two low bits of each code in the copy. The upper six bits are listed, and multiplied
// afterwards in units of 4.
#pragma once

#include "kernels/gemm/risk_list.h"

namespace octavo {
namespace {

class CenteredRows {
 public:
  explicit CenteredRows(const Int8Product& product)
      : product_(product), left_(product.left), run_(run_bytes(left_)), depth_(row_bytes(left_)) {}

  // Centers some rows from `first` on, and returns how many. 0 if they are too long, or their codes too spread out.
  __attribute__((noinline)) Index prepare(Index first, Index rows) {
    constexpr int kRarity = 16;  // With more risks to list and to mend, widening is faster.
    rows = rows_that_fit(rows, lesser(kBytes / depth_, Risks::kMostLines));
    first_ = first;
    risks_.start(rows * depth_ / kQuad, kRarity);
    const I32 last_piece = first_bytes(static_cast<int>((left_.depth - 1) % kVectorBytes) + 1);
    for (Index row = 0; row < rows; row += kLanes) {
      I32 totals[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        totals[i] = splat_int(0);
        if (row + i < rows && !center(row + i, last_piece, totals[i])) return 0;
      }
      store_words(starts_ + row, splat_int(0) - (reduce_each(totals, [](I32 a, I32 b) { return a + b; }) << 7));
    }
    return rows;
  }

  template <int Rows, int Vecs, int Parts>
  __attribute__((noinline)) void multiply(const StagedStrip& strip, Panels& shared) const {
    const Index first = first_, depth = depth_;
    const int32_t* zeros = product_.column_zeros ? product_.column_zeros + strip.column : nullptr;
    Panels panels = shared;
    const auto add_up = [&](I32(&sums)[Rows][Vecs], Index row) OCTAVO_ALWAYS {
      OCTAVO_FOR_TILE (r, v) sums[r][v] = splat_int(starts_[row - first + r]);
      const uint8_t* rows[Rows];
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = codes_ + (row - first + r) * depth; }
      for_quads(depth, panels, [&](Index k, auto panel) OCTAVO_ALWAYS {
        const auto raised_panel = [&](int v) OCTAVO_ALWAYS { return raised(panel(v)); };
        add_quad(sums, raised_panel, [&](I32 sum, int r, I32 weights) OCTAVO_ALWAYS {
          return dot_saturating(sum, weights, splat_int(read<int32_t>(rows[r] + k)));
        });
      });
    };
    stage_tiles<Rows, Vecs, Parts>(strip, add_up, [&](I32(*staged)[kMostVecs], Index row) OCTAVO_ALWAYS {
      if (zeros) subtract_zeros(staged, strip.vec, row - first, Rows, Vecs, zeros);
      if (!risks_.none_in(row - first, Rows)) mend<Vecs>(staged, strip.vec, row - first, Rows, shared);
    });
    shared.ahead = panels.ahead;
  }

 private:
  struct Risk {
    int32_t fours;  // A quad of signed bytes.
    uint16_t depth, line;
  };
  using Risks = RiskList<Risk, 2560>;

  static constexpr Index kBytes = Index{48} * 1024;
  static constexpr uint32_t kEachByte = 0x01010101;

  static_assert(kBytes <= UINT16_MAX);

  template <int Vecs>
  __attribute__((noinline)) void mend(I32 (*staged)[kMostVecs], int vec, Index line, int rows,
                                      const Panels& panels) const {
    risks_.for_lines(line, rows, [&](Risk risk) OCTAVO_ALWAYS {
      I32* sums = staged[risk.line - line] + vec;
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
        store_words(sums + v,
                    dot_saturating<4>(load_words(sums + v), raised(panels.at(v, risk.depth)), splat_int(risk.fours)));
      }
    });
  }

  __attribute__((noinline)) void subtract_zeros(I32 (*staged)[kMostVecs], int vec, Index line, int rows, int vecs,
                                                const int32_t* zeros) const {
    for (int v = 0; v < vecs; ++v) {
      for (int r = 0; r < rows; ++r) {
        I32* sums = &staged[r][vec + v];
        store_words(sums, load_words(sums) - load_words(zeros + v * kLanes) * splat_int(-starts_[line + r] / 128));
      }
    }
  }

  // Bytewise, and wrapping.
  static OCTAVO_INLINE uint32_t add_bytes(uint32_t a, uint32_t b) {
    return ((a & 127 * kEachByte) + (b & 127 * kEachByte)) ^ ((a ^ b) & 128 * kEachByte);
  }
  // Bytewise, for bytes below 128.
  static OCTAVO_INLINE int32_t difference(uint32_t a, uint32_t b) {
    return static_cast<int32_t>(((a | 128 * kEachByte) - b) ^ 128 * kEachByte);
  }

  // The padding of each run becomes 0, so that it adds nothing to `total`.
  OCTAVO_INLINE bool center(Index row, I32 last_piece, I32& total) {
    const int zero = product_.row_zeros ? product_.row_zeros[first_ + row] : product_.zero;
    const I32 zeros = splat_byte(static_cast<uint8_t>(zero));
    for (Index segment = 0; segment < left_.segments; ++segment) {
      const uint8_t* run = row_start(left_, first_ + row) + left_.segment_offsets[segment];
      const Index start = segment * run_;
      uint8_t* to = codes_ + row * depth_ + start;
      const bool passed = all_pieces(run, run_, [&](Index at, I32 codes) OCTAVO_ALWAYS {
        if (at + kVectorBytes >= run_) codes = ((codes ^ zeros) & last_piece) ^ zeros;
        store_words(to + at, subtract_bytes(codes, zeros));
        total = add_centered(total, codes, zero);
        const I32 excess = excess_of_codes(codes, 2 * zero - 128) | beyond_signed(codes, zero);
        return for_lanes(nonzero_lanes(excess), [&](Index offset) OCTAVO_ALWAYS {
          const Index k = at + offset;
          const auto base = zero * kEachByte;
          const uint32_t quad = add_bytes(read<uint32_t>(to + k), base);
          write(to + k, difference(quad & 3 * kEachByte, base & 3 * kEachByte));
          const int32_t fours = difference(quad >> 2 & 63 * kEachByte, base >> 2 & 63 * kEachByte);
          return risks_.add({fours, static_cast<uint16_t>(start + k), static_cast<uint16_t>(row)},
                            (row * depth_ + start + k) / kQuad);
        });
      });
      if (!passed) return false;
    }
    risks_.end_line(row);
    return true;
  }

  alignas(64) uint8_t codes_[kBytes + kVectorBytes];
  int32_t starts_[Risks::kMostLines];  // -128 times the sum of each centered row.
  const Int8Product& product_;
  const CodeRows& left_;
  const Index run_, depth_;
  Index first_ = 0;
  Risks risks_;
};

}  // namespace
}  // namespace octavo
