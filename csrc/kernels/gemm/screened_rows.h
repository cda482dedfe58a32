// The integer tile's left side on x86 without VNNI, for products that seldom saturate vpmaddubsw.
//
// It saturates only where large weights meet large codes. Weights with `reduce_range` or with one scale for the tensor
// are seldom large, and nor are the codes behind a ReLU. So the tile lets the instruction saturate, and then adds what
// it lost at the few quads that a scan of either side has listed. The sums are exact.
#pragma once

#include "kernels/gemm/risk_list.h"

namespace octavo {
namespace {

// Gives up on a panel as soon as its risks are too dense, since another way to multiply is then faster.
__attribute__((noinline)) void screen_weights(const int8_t* packed, Index panels, Index quads, int32_t* risks) {
  const Index most = screen_size(quads) - 1;
  for (Index panel = 0; panel < panels; ++panel, packed += quads * kVectorBytes, risks += screen_size(quads)) {
    int32_t count = 0;
    for (Index quad = 0; quad < quads && count >= 0; ++quad) {
      if (!has_large_weights(load_words(packed + quad * kVectorBytes))) continue;
      if (count == most || Index{count} * kQuadsForEachRisk > lesser(quad + quads / 4, quads)) {
        count = -1;
      } else {
        risks[++count] = static_cast<int32_t>(quad);
      }
    }
    risks[0] = count;
  }
}

class ScreenedRows {
 public:
  explicit ScreenedRows(const CodeRows& left) : left_(left), run_(run_bytes(left)) {}

  // Lists the risky quads of some rows from `first` on, and returns how many rows. 0 if the codes are too large.
  __attribute__((noinline)) Index prepare(Index first, Index rows) {
    constexpr int kRarity = 20;  // A risky quad costs a mispredicted branch, and the others save a third.
    rows = lesser(rows, whole_tiles(Risks::kMostLines));
    by_row_ = true;
    first_ = first;
    risks_.start(rows * row_bytes(left_) / kQuad, kRarity);
    const CodeRows left = left_;
    // Rows that follow each other are scanned as one run, since they may be shorter than a vector.
    const Index together = are_adjacent(left) ? rows : 1, bytes = together * run_;
    Index scanned = 0, ended = 0;
    for (Index row = 0; row < rows; row += together) {
      for (Index segment = 0; segment < left.segments; ++segment, scanned += bytes) {
        const uint8_t* run = row_start(left, first + row) + left.segment_offsets[segment];
        const bool passed = all_pieces(run, bytes, [&](Index at, I32 codes) OCTAVO_ALWAYS {
          return for_lanes(nonzero_lanes(excess_of_codes(codes, 0)), [&](Index offset) OCTAVO_ALWAYS {
            while (at + offset >= (ended - row + 1) * run_) risks_.end_line(ended++);
            return risks_.add(risk_at(ended, segment, at + offset - (ended - row) * run_), (scanned + at) / kQuad);
          });
        });
        if (!passed) return ended / kTileSums * kTileSums;
      }
      while (ended < row + together) risks_.end_line(ended++);
    }
    return rows;
  }

  // For weights that have no risky quad at all.
  void adopt_safe_weights() {
    by_row_ = false;
    risks_.start(0, 0);
    for (int v = 0; v < kMostVecs; ++v) risks_.end_line(v);
  }

  // Lists the risky quads of each of `vecs` panels instead, from what `screen_weights` found. False if they are too
  // many.
  __attribute__((noinline)) bool adopt_weight_risks(const int32_t* found, int vecs) {
    by_row_ = false;
    risks_.start(0, 0);
    for (int v = 0; v < vecs; ++v, found += screen_size(row_bytes(left_) / kQuad)) {
      if (found[0] < 0) return false;
      for (int i = 1; i <= found[0]; ++i) {
        const Index depth = Index{found[i]} * kQuad;
        if (!risks_.add(risk_at(v, depth / run_, depth % run_), 0)) return false;
      }
      risks_.end_line(v);
    }
    return true;
  }

  template <int Rows, int Vecs, int Parts>
  __attribute__((noinline)) void multiply(const StagedStrip& strip, Panels& shared) const {
    const CodeRows left = left_;
    Panels panels = shared;
    const uint8_t* rows[Rows];
    const auto add_up = [&](I32(&sums)[Rows][Vecs], Index row) OCTAVO_ALWAYS {
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { rows[r] = row_start(left, row + r); }
      for_quads(left, panels, [&](Index k, auto panel) OCTAVO_ALWAYS {
        add_quad(sums, panel, [&](I32 sum, int r, I32 weights) OCTAVO_ALWAYS {
          return dot_saturating<1, (Rows * Vecs * Parts < kTileSums * kParts)>(
              sum, splat_int(read<int32_t>(rows[r] + k)), weights);
        });
      });
    };
    stage_tiles<Rows, Vecs, Parts>(strip, add_up, [&](I32(*staged)[kMostVecs], Index row) OCTAVO_ALWAYS {
      if (!by_row_) return mend_panels<Rows, Vecs>(staged, strip.vec, rows, shared);
      if (!risks_.none_in(row - first_, Rows)) mend_rows<Vecs>(staged, strip.vec, row, Rows, shared);
    });
    shared.ahead = panels.ahead;
  }

 private:
  struct Risk {
    Index in_row;
    int32_t depth, line;
  };
  using Risks = RiskList<Risk, 2048>;

  [[nodiscard]] OCTAVO_INLINE Risk risk_at(Index line, Index segment, Index k) const {
    return {left_.segment_offsets[segment] + k, static_cast<int32_t>(segment * run_ + k), static_cast<int32_t>(line)};
  }

  template <int Vecs>
  __attribute__((noinline)) void mend_rows(I32 (*staged)[kMostVecs], int vec, Index row, int rows,
                                           const Panels& panels) const {
    risks_.for_lines(row - first_, rows, [&](Risk risk) OCTAVO_ALWAYS {
      const I32 codes = splat_int(read<int32_t>(row_start(left_, first_ + risk.line) + risk.in_row));
      I32* sums = staged[first_ + risk.line - row] + vec;
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
        store_words(sums + v, add_saturated(load_words(sums + v), codes, panels.at(v, risk.depth)));
      }
    });
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void mend_panels(I32 (*staged)[kMostVecs], int vec, const uint8_t* (&rows)[Rows],
                                 const Panels& panels) const {
    risks_.for_lines(vec, Vecs, [&](Risk risk) OCTAVO_ALWAYS {
      const I32 weights = panels.at(risk.line - vec, risk.depth);
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        I32* sums = &staged[r][risk.line];
        store_words(sums, add_saturated(load_words(sums), splat_int(read<int32_t>(rows[r] + risk.in_row)), weights));
      }
    });
  }

  const CodeRows& left_;
  const Index run_;
  bool by_row_ = false;
  Index first_ = 0;
  Risks risks_;
};

}  // namespace
}  // namespace octavo
