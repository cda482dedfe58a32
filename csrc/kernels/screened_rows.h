// The integer tile's left side on x86 without VNNI, for products that seldom saturate vpmaddubsw.
//
// Saturating takes large weights and large codes. Weights with `reduce_range` or with one scale for the tensor are
// seldom large, and nor are the codes behind a ReLU. So the tile lets the instruction saturate, and then adds what it
// lost at the few steps that a scan of either side has listed. The sums are exact.
#pragma once

#include "kernels/int8_rows.h"

namespace octavo {
namespace {

class ScreenedRows {
 public:
  static constexpr int kSums = kTileSums;
  static constexpr Index first = 0;  // NOLINT(readability-identifier-naming): a member in WidenedRows

  explicit ScreenedRows(const CodeRows& left) : left_(left), run_(run_bytes(left)) {}

  // Lists the steps of each row that can saturate. False if they are so many that widening is faster.
  bool screen_codes(Index rows) {
    if (rows > kMostLines) return false;
    start(/*by_row=*/true, rows);
    for (Index row = 0; row < rows; ++row) {
      for (Index segment = 0; segment < left_.segments; ++segment) {
        const uint8_t* run = row_start(left_, row) + left_.segment_offsets[segment];
        for_pieces<kVectorBytes>(run_, [&](Index at, int count) OCTAVO_ALWAYS {
          if (!has_large_codes(load_bytes(run + at, count))) return;
          for (Index k = at; k < at + count; k += kQuad) {
            if (run[k] + run[k + 1] > 256 || run[k + 2] + run[k + 3] > 256) list(segment, k);
          }
        });
      }
      if (!end_line(row)) return false;
    }
    return true;
  }

  // The same for each of `vecs` panels.
  bool screen_weights(const int8_t* weights, int vecs) {
    start(/*by_row=*/false, vecs);
    for (int v = 0; v < vecs; ++v) {
      for (Index segment = 0; segment < left_.segments; ++segment) {
        for (Index k = 0; k < run_; k += kQuad, weights += kVectorBytes) {
          if (has_large_weights(load_words(weights))) list(segment, k);
        }
      }
      if (!end_line(v)) return false;
    }
    return true;
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void multiply(I32 (&sums)[Rows][Vecs], Index row, Panels& panels) const {
    const uint8_t* rows[Rows];
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = row_start(left_, row + r); }
    const auto codes = [&](int r, Index k) OCTAVO_ALWAYS { return splat_int(read<int32_t>(rows[r] + k)); };
    for_steps(left_, panels, [&](Index k, auto panel) OCTAVO_ALWAYS {
      I32 held[Vecs];
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { held[v] = panel(v); }
      OCTAVO_FOR_TILE (r, v) sums[r][v] = dot_saturating(sums[r][v], codes(r, k), held[v]);
    });

    const auto mend = [&](int r, int v, Risk risk) OCTAVO_ALWAYS {
      sums[r][v] = add_saturated(sums[r][v], codes(r, risk.in_row),
                                 load_words(panels.weights + v * panels.bytes + risk.in_panel));
    };
    if (by_row_) {
      if (starts_[row] == starts_[row + Rows]) return;
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        for (Index i = starts_[row + r]; i < starts_[row + r + 1]; ++i) {
          OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { mend(r, v, risks_[i]); }
        }
      }
    } else {
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
        for (Index i = starts_[v]; i < starts_[v + 1]; ++i) {
          OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { mend(r, v, risks_[i]); }
        }
      }
    }
  }

 private:
  // A risky step takes seven more instructions, and each step saves between one and two.
  static constexpr Index kStepsForARisk = 6;
  static constexpr Index kMostRisks = 1024, kMostLines = 1024;

  // A step's offsets.
  struct Risk {
    Index in_row, in_panel;
  };

  void start(bool by_row, Index lines) {
    by_row_ = by_row;
    count_ = starts_[0] = 0;
    most_ = lesser(kMostRisks, lines * row_bytes(left_) / kQuad / kStepsForARisk);
  }
  OCTAVO_INLINE void list(Index segment, Index k) {
    if (count_ < most_) risks_[count_] = {left_.segment_offsets[segment] + k, (segment * run_ + k) * kPanel};
    ++count_;
  }
  OCTAVO_INLINE bool end_line(Index line) {
    starts_[line + 1] = count_;
    return count_ <= most_;
  }

  const CodeRows& left_;
  const Index run_;
  bool by_row_ = false;
  Index count_ = 0, most_ = 0;
  Index starts_[kMostLines + 1];  // In `risks_`, of each row or each panel.
  Risk risks_[kMostRisks];
};

}  // namespace
}  // namespace octavo
