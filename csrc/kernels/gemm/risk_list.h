// The quads of the depth at which vpmaddubsw can saturate, for each line: a row of codes, or a panel of weights.
#pragma once

#include "kernels/gemm/staged_tiles.h"

namespace octavo {
namespace {

template <class Risk, Index Capacity>
class RiskList {
 public:
  static constexpr Index kMostLines = 1024;

  // Begins a scan of `quads` quads. `add` gives up once clearly more than one in `rarity` is risky.
  void start(Index quads, int rarity) {
    count_ = starts_[0] = 0;
    rarity_ = rarity;
    grace_ = quads / 8;
  }

  // False if the risks are too many for the `quads` that were scanned so far.
  [[nodiscard]] OCTAVO_INLINE bool add(Risk risk, Index quads) {
    if (count_ == Capacity || count_ * rarity_ > quads + grace_) return false;
    risks_[count_++] = risk;
    return true;
  }
  OCTAVO_INLINE void end_line(Index line) { starts_[line + 1] = static_cast<int>(count_); }

  [[nodiscard]] OCTAVO_INLINE bool none_in(Index line, int lines) const {
    return starts_[line] == starts_[line + lines];
  }
  template <class Mend>
  OCTAVO_INLINE void for_lines(Index line, int lines, Mend mend) const {
    const Risk* end = risks_ + starts_[line + lines];
    for (const Risk* risk = risks_ + starts_[line]; risk != end; ++risk) mend(*risk);
  }

 private:
  Index count_ = 0, rarity_ = 1, grace_ = 0;
  int starts_[kMostLines + 1];
  Risk risks_[Capacity];
};

// Calls take(offset) with the byte offset of each lane whose bit is set, until it returns false.
template <class Take>
OCTAVO_INLINE bool for_lanes(unsigned lanes, Take take) {
  for (; lanes != 0; lanes &= lanes - 1) {
    if (!take(Index{kQuad} * __builtin_ctz(lanes))) return false;
  }
  return true;
}

}  // namespace
}  // namespace octavo
