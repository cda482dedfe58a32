// The integer tile's left side on x86 without VNNI, for codes that cluster around their zero point.
//
// vpmaddubsw multiplies unsigned by signed bytes. Here the two sides change places: the weights are raised by 128 as
// they are loaded, and a copy of the rows has its zero point taken off, so that
//   sum((a - za)(w - zw)) = sum((a - za)(w + 128)) - (zw + 128) * sum(a - za)
// Whatever the weights, a pair cannot saturate while its two centered codes sum to at most 128 either way. A quad
// beyond that keeps only its two low bits in the copy. The rest is listed, and multiplied afterwards in units of 4.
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
    constexpr int kRarity = 5;  // A risky quad takes four more instructions and is slow to list.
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
      store_words(sums_ + row, reduce_each(totals, [](I32 a, I32 b) { return a + b; }));
    }
    return rows;
  }

  // Takes the place of the zero points' terms. `zeros` are those of the tile's columns, or null.
  template <int Rows, int Vecs>
  OCTAVO_INLINE void start(I32 (&sums)[Rows][Vecs], Index row, const int32_t* zeros) const {
    const int32_t* row_sums = sums_ + (row - first_);
    OCTAVO_FOR_TILE (r, v) sums[r][v] = splat_int(-128 * row_sums[r]);
    if (zeros) {
      OCTAVO_FOR_TILE (r, v) sums[r][v] = sums[r][v] - load_words(zeros + v * kLanes) * splat_int(row_sums[r]);
    }
  }

  template <int Rows, int Vecs>
  __attribute__((noinline)) void multiply(I32 (&products)[Rows][Vecs], Index row, Panels& panels) const {
    I32 sums[Rows][Vecs];
    OCTAVO_FOR_TILE (r, v) sums[r][v] = splat_int(0);
    const uint8_t* rows[Rows];
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = codes_ + (row - first_ + r) * depth_; }
    for_quads(depth_, panels, [&](Index k, auto panel) OCTAVO_ALWAYS {
      const auto raised_panel = [&](int v) OCTAVO_ALWAYS { return raised(panel(v)); };
      add_quad(sums, raised_panel, [&](I32 sum, int r, I32 weights) OCTAVO_ALWAYS {
        return dot_saturating(sum, weights, splat_int(read<int32_t>(rows[r] + k)));
      });
    });
    OCTAVO_FOR_TILE (r, v) products[r][v] = sums[r][v];
    if (!risks_.none_in(row - first_, Rows)) mend<Vecs>(products, row - first_, Rows, panels);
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
  __attribute__((noinline)) void mend(I32 (*products)[Vecs], Index line, int rows, const Panels panels) const {
    risks_.for_lines(line, rows, [&](Risk risk) OCTAVO_ALWAYS {
      I32* sums = products[risk.line - line];
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
        sums[v] = dot_saturating<4>(sums[v], raised(panels.at(v, risk.depth)), splat_int(risk.fours));
      }
    });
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
  int32_t sums_[Risks::kMostLines];  // Of each centered row.
  const Int8Product& product_;
  const CodeRows& left_;
  const Index run_, depth_;
  Index first_ = 0;
  Risks risks_;
};

}  // namespace
}  // namespace octavo
