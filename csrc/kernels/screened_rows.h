// The integer tile's left side on x86 without VNNI, for weights that seldom saturate vpmaddubsw.
//
// Those of `reduce_range` never do, and those with one scale for a tensor hardly ever. So the tile lets the instruction
// saturate, and then adds what it lost at the few steps that a scan of the weights has listed. The sums are exact.
#pragma once

#include "kernels/int8_rows.h"

namespace octavo {
namespace {

class ScreenedRows {
 public:
  static constexpr int kSums = kTileSums;
  static constexpr Index first = 0;         // NOLINT(readability-identifier-naming): a member in WidenedRows
  static constexpr Index kFewestRows = 16;  // With fewer, the scan costs more than it saves.

  explicit ScreenedRows(const CodeRows& left) : left_(left) {}

  // Lists the steps of `vecs` panels that can saturate. False if they are so many that widening is faster.
  bool screen(const int8_t* weights, int vecs) {
    const Index run = run_bytes(left_), panel_bytes = left_.segments * run * kPanel;
    const Index most = lesser(kMostRisks, vecs * panel_bytes / kVectorBytes / kStepsForARisk);
    Index count = 0;
    for (int v = 0; v < vecs; ++v) {
      for (Index segment = 0; segment < left_.segments; ++segment) {
        for (Index k = 0; k < run; k += kQuad, weights += kVectorBytes) {
          if (!can_saturate(load_words(weights))) continue;
          if (count == most) return false;
          risks_[count++] = {left_.segment_offsets[segment] + k, weights};
        }
      }
      ends_[v] = risks_ + count;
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
    const Risk* risk = risks_;
    OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
      for (; risk != ends_[v]; ++risk) {
        const I32 weights = load_words(risk->weights);
        OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
          sums[r][v] = add_saturated(sums[r][v], codes(r, risk->k), weights);
        }
      }
    }
  }

 private:
  // A risky step takes seven more instructions, and each step saves between one and two.
  static constexpr Index kStepsForARisk = 6;
  static constexpr Index kMostRisks = 512;

  struct Risk {
    Index k;
    const int8_t* weights;
  };

  Risk risks_[kMostRisks];
  const Risk* ends_[kMostVecs];
  const CodeRows& left_;
};

}  // namespace
}  // namespace octavo
