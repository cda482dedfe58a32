// A row's few largest values, taken out before the rest is rounded, and multiplied in float.
//
// Outliers are judged against the typical size of the row's large values. To find that, each of the 16 lanes takes the
// greatest magnitude that it meets, and the fourth lowest of those is chosen. So up to twelve lanes may hold outliers
// without raising it.
#pragma once

#include "kernels/quantize/codes.h"

namespace octavo {
namespace {

// The greatest of the lanes that have fewer than four below them.
OCTAVO_INLINE float lower_quartile(F32 v) {
  float lanes[kLanes];
  store(lanes, v);
  I32 below = splat_int(0);
  OCTAVO_UNROLL for (const float lane : lanes) { below = below - (splat(lane) < v); }
  return reduce(select(below < splat_int(kLanes / 4), v, splat(0)), [](F32 a, F32 b) { return max(a, b); });
}

// Lists the values beyond `limit` in order, and copies the others. Returns -1 if there are more than `most`.
OCTAVO_INLINE Index split_at(const float* x, Index width, float limit, Index most, Outlier* outliers, float* rest) {
  static constexpr int32_t kLaneBits[kLanes] = {1,   2,   4,    8,    16,   32,   64,    128,
                                                256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
  Index found = 0;
  for_pieces<4 * kLanes>(width, [&](Index start, int count) OCTAVO_ALWAYS {
    I32 marks[2] = {splat_int(0), splat_int(0)};
    OCTAVO_UNROLL for (int i = 0; i < 4; ++i) {
      if (i * kLanes >= count) continue;
      const F32 values = load(x + start + i * kLanes, count - i * kLanes);
      const I32 beyond = splat(limit) < abs(values);
      store(rest + start + i * kLanes, select(beyond, splat(0), values), count - i * kLanes);
      marks[i / 2] = marks[i / 2] | (beyond & (load_words(kLaneBits) << (i % 2 * kLanes)));
    }
    const auto mask = [&](int half) { return uint64_t{static_cast<uint32_t>(sum_lanes(marks[half]))}; };
    for (uint64_t left = mask(0) | mask(1) << 32; left != 0; left &= left - 1, ++found) {
      const Index place = start + __builtin_ctzll(left);
      if (found < most) outliers[found] = {static_cast<int32_t>(place), x[place]};
    }
  });
  return found <= most ? found : -1;
}

Index take_outliers(const float* x, Index width, float ratio, Index most, Outlier* outliers, float* rest) {
  constexpr float kFirstLimit = 1.5F, kFinestLimit = 0x1p-12F;
  I32 greatest = splat_int(0);  // As integers, NaN and infinity are greater than any other magnitude.
  for_pieces<kLanes>(width, [&](Index start, int count)
                                OCTAVO_ALWAYS { greatest = max(greatest, bits_of(abs(load(x + start, count)))); });
  const float peak = reduce(from_bits(greatest), [](F32 a, F32 b) { return from_bits(max(bits_of(a), bits_of(b))); });
  const float typical = lower_quartile(from_bits(greatest));
  if (!(peak > ratio * typical && peak > 1e-30F && peak < 1e30F)) return 0;
  // The limit doubles until few enough values lie beyond it. At the peak, none does.
  for (float limit = greater(kFirstLimit * typical, kFinestLimit * peak);; limit *= 2) {
    if (const Index found = split_at(x, width, limit, most, outliers, rest); found >= 0) return found;
  }
}

// Where an outlier's weights lie in a panel.
struct OutlierRow {
  Index codes, grid;
  int shift;  // To the top of the lane.
  float value;
};

// Several panels at once keep several loads and sums in flight. Only the last may be partial.
template <int Bits, bool HasZeros, int Panels>
OCTAVO_INLINE void add_to_panels(const BlockWeights& weights, Index blocks, const OutlierRow* rows, Index count,
                                 float* y, Index column, int last_lanes) {
  const Index panel_bytes = kPanel * weights.depth * Bits / 8;
  const uint8_t* codes = weights.codes + column / kPanel * panel_bytes;
  const auto lanes = [&](int p) OCTAVO_ALWAYS { return p == Panels - 1 ? last_lanes : kLanes; };
  F32 totals[Panels];
  OCTAVO_UNROLL for (int p = 0; p < Panels; ++p) { totals[p] = load(y + column + Index{p} * kPanel, lanes(p)); }
  for (const OutlierRow* row = rows; row < rows + count; ++row) {
    const F32 value = splat(row->value);
    OCTAVO_UNROLL for (int p = 0; p < Panels; ++p) {
      const Index grid = (column + Index{p} * kPanel) * blocks + row->grid;
      I32 levels = (load_words(codes + p * panel_bytes + row->codes) << row->shift) >> (32 - Bits);
      if constexpr (Bits == 4) levels = (levels & splat_int(15)) - splat_int(8);
      if constexpr (HasZeros) levels = levels + splat_int(1 << (Bits - 1)) - load_codes(weights.zeros + grid);
      totals[p] = fma(to_float(levels) * load(weights.scales + grid), value, totals[p]);
    }
  }
  OCTAVO_UNROLL for (int p = 0; p < Panels; ++p) { store(y + column + Index{p} * kPanel, totals[p], lanes(p)); }
}

template <int Bits, bool HasZeros>
void add_outliers_of(const BlockWeights& weights, const Outlier* outliers, Index count, float* y, Index columns) {
  constexpr int kInLane = 32 / Bits, kPanels = kParts > 2 ? 2 : 4, kColumns = kPanels * kPanel;
  const bool is_one_block = weights.block >= weights.depth;
  const Index blocks = is_one_block ? 1 : (weights.depth + weights.block - 1) / weights.block;
  OutlierRow rows[kMostOutliers];
  for (Index i = 0; i < count; ++i) {
    const auto place = static_cast<uint32_t>(outliers[i].place);
    rows[i] = {static_cast<Index>(place / kInLane) * kVectorBytes,
               is_one_block ? 0 : static_cast<Index>(place / static_cast<uint32_t>(weights.block)) * kPanel,
               static_cast<int>(32 - Bits - place % kQuad * 8 - place % kInLane / kQuad * 4), outliers[i].value};
  }
  Index column = 0;
  for (; column + kColumns <= columns; column += kColumns)
    add_to_panels<Bits, HasZeros, kPanels>(weights, blocks, rows, count, y, column, kLanes);
  for (; column < columns; column += kPanel)
    add_to_panels<Bits, HasZeros, 1>(weights, blocks, rows, count, y, column, up_to(columns - column, kLanes));
}

void add_outliers(const BlockWeights& weights, const Outlier* outliers, Index count, float* y, Index columns) {
  const auto narrow_weights = weights.zeros ? add_outliers_of<4, true> : add_outliers_of<4, false>;
  const auto wide_weights = weights.zeros ? add_outliers_of<8, true> : add_outliers_of<8, false>;
  (weights.bits == 4 ? narrow_weights : wide_weights)(weights, outliers, count, y, columns);
}

}  // namespace
}  // namespace octavo
