// What the integer and the float product share: cutting a region into tiles, and finishing a tile in its registers.
#pragma once

#include "kernels/epilogue/steps.h"

// A statement for each row r and vector v of a tile, unrolled so that the tile stays in registers.
#define OCTAVO_FOR_TILE(r, v) OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v)

namespace octavo {
namespace {

constexpr int kMostVecs = 4;
constexpr int kMostRows = 8;  // Each row's address takes an integer register.
constexpr int kFewRows = 5;   // Up to here every row count has a tile of its own.

// A product of `offset_quads` is that of the codes less kCodeOffset, which is quicker where both sides must be signed.
#ifndef OCTAVO_MULTIPLIES_BY_LANE
constexpr int kCodeOffset = 0;
OCTAVO_INLINE UnsignedQuads offset_quads(I32 codes) { return unsigned_quads(codes); }
#endif

// Tiles down one group of columns. Only the last vector of a row can be partial.
struct Strip {
  Index row, tiles;
  Index column;
  int last_lanes;

  template <int Vecs>
  [[nodiscard]] OCTAVO_INLINE int lanes(int v) const {
    return v + 1 < Vecs ? kLanes : last_lanes;
  }
  template <int Vecs>
  [[nodiscard]] OCTAVO_INLINE int columns() const {
    return (Vecs - 1) * kLanes + last_lanes;
  }
};

// Fetches the next group's weights into L2, a little on each turn of the inner loop, while this group's are used.
struct Lookahead {
  uintptr_t address = 0;
  Index stride = 0;

  Lookahead() = default;
  // Spreads `bytes`, which lie `distance` beyond `here`, over `turns`. If they lie past `end`, it stays here: memory
  // that is not mapped would cost a page walk on every turn.
  Lookahead(const void* here, Index distance, Index bytes, const void* end, Index turns)
      : address(reinterpret_cast<uintptr_t>(here)) {
    const uintptr_t next = address + distance, last = reinterpret_cast<uintptr_t>(end);
    if (next >= last || turns == 0) return;
    address = next;
    // A float's division is several times as fast as a 64-bit integer's on older CPUs.
    const float share = static_cast<float>(lesser(bytes, static_cast<Index>(last - next))) / static_cast<float>(turns);
    stride = static_cast<Index>(lesser(64.F, share + 0.99F));
  }
  OCTAVO_INLINE void advance() {
    prefetch_to_l2(address);
    address += stride;
  }
};

#ifdef OCTAVO_MULTIPLIES_PAIRS
// Multiplies the two 16-bit values at `pair` by each lane of the first `Used` registers of weights.
template <int Used, int Registers>
OCTAVO_INLINE void add_broadcast_pairs(IntRegister (&sums)[Registers], const void* pair,
                                       const IntRegister (&weights)[Registers]) {
  const IntRegister both = read<int32_t>(pair) - IntRegister{};
#ifdef OCTAVO_ADDS_PAIRS_TWICE
  if constexpr (Used == 2) return add_pairs(sums, both, weights);
#endif
  OCTAVO_UNROLL for (int i = 0; i < Used; ++i) { sums[i] = add_pairs(sums[i], both, weights[i]); }
}
#endif

constexpr int full_rows(int sums, int vecs) { return lesser(kMostRows, sums / vecs); }

// Covers `rows` with the tallest tiles, and what remains with smaller ones.
template <int Sums, int Vecs, class Tiles>
OCTAVO_INLINE void cover_rows(Tiles& tiles, Index rows, Index column, int last_lanes) {
  constexpr int kFull = full_rows(Sums, Vecs), kFew = lesser(kFull, kFewRows);
  Index full = rows / kFull;
  // One or two rows alone cannot keep the multipliers busy: 7 rows go as 4 + 3.
  if (kFull > 4 && full > 0 && rows % kFull != 0 && rows % kFull <= 2) --full;
  if (full > 0) tiles.template run<kFull, Vecs>(Strip{0, full, column, last_lanes});
  for (Index row = full * kFull; row < rows;) {
    const Strip strip{row, 1, column, last_lanes};
    const int count = up_to(rows - row > kFew ? (rows - row + 1) / 2 : rows - row, kFew);
    if (count == 1) tiles.template run<1, Vecs>(strip);
    if (count == 2) tiles.template run<lesser(2, kFew), Vecs>(strip);
    if (count == 3) tiles.template run<lesser(3, kFew), Vecs>(strip);
    if (count == 4) tiles.template run<lesser(4, kFew), Vecs>(strip);
    if (count == 5) tiles.template run<lesser(5, kFew), Vecs>(strip);
    row += count;
  }
}

// The vectors in a group of columns. A few rows take wider groups: they are bound by bandwidth, and read each weight
// once, in as many streams as there are vectors.
template <int Sums, int Width = kTileWidth>
OCTAVO_INLINE int group_vecs(Index rows) {
  return greater(Width, up_to(Sums / rows, lesser(kMostVecs, Sums)));
}

// Calls group(vecs, column, last_lanes) across the columns, with `vecs` a compile-time constant.
template <int Most, class Group>
OCTAVO_INLINE void cover_groups(int widest, Index columns, Group group) {
  for (Index column = 0; column < columns; column += Index{widest} * kLanes) {
    const int count = up_to(columns - column, widest * kLanes), vecs = (count + kLanes - 1) / kLanes;
    const int last_lanes = count - (vecs - 1) * kLanes;
    if (vecs == 1) group(Constant<1>{}, column, last_lanes);
    if (vecs == 2) group(Constant<lesser(2, Most)>{}, column, last_lanes);
    if (vecs == 3) group(Constant<lesser(3, Most)>{}, column, last_lanes);
    if (vecs == 4) group(Constant<lesser(4, Most)>{}, column, last_lanes);
  }
}

template <int Sums, int Width = kTileWidth, class Group>
OCTAVO_INLINE void cover_columns(Index rows, Index columns, Group group) {
  cover_groups<lesser(kMostVecs, Sums)>(group_vecs<Sums, Width>(rows), columns, group);
}

// A ReLU or a Clip. NaN passes through.
struct Clamp {
  bool applies = false;
  float low = 0, high = __builtin_inff();

  Clamp() = default;
  explicit Clamp(const Step& step) : applies(step.kind == StepKind::kRelu || step.kind == StepKind::kClip) {
    if (step.kind == StepKind::kClip) low = step.a, high = step.b;
  }
  OCTAVO_INLINE F32 operator()(F32 x) const { return min(splat(high), max(splat(low), x)); }
};

// The float epilogues that stay in registers: an optional add, then an optional clamp.
struct FloatFinish {
  const Epilogue& epilogue;
  const Step* add = nullptr;
  Clamp clamp;
  bool in_registers;

  explicit FloatFinish(const Epilogue& e) : epilogue(e) {
    int used = 0;
    if (used < e.step_count && e.steps[used].kind == StepKind::kAdd) add = &e.steps[used++];
    if (used < e.step_count) clamp = Clamp(e.steps[used]);
    if (clamp.applies) ++used;
    in_registers = used == e.step_count && e.store != Store::kCodes;
  }

  // A tile's rows lie far apart, in a pattern that the hardware's prefetcher does not follow.
  template <int Rows, int Vecs>
  OCTAVO_INLINE void prefetch(Index row, Index column) const {
    if (epilogue.store == Store::kCodes) return;
    const float* out = element(static_cast<const float*>(epilogue.out), epilogue.stride, row, column);
    OCTAVO_FOR_TILE (r, v) prefetch_to_l1(out + r * epilogue.stride + v * kLanes);
    if (!add) return;
    const float* other = element(static_cast<const float*>(add->operand), add->stride, row, column);
    OCTAVO_FOR_TILE (r, v) prefetch_to_l1(other + r * add->stride + v * kLanes);
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void store_tile(F32 (&y)[Rows][Vecs], const Strip& strip, Index row) const {
    const Index stride = epilogue.stride;
    float* out = element(static_cast<float*>(epilogue.out), stride, row, strip.column);
    OCTAVO_FOR_TILE (r, v) store(out + r * stride + v * kLanes, y[r][v], strip.lanes<Vecs>(v));
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void finish_in_memory(F32 (&y)[Rows][Vecs], const Strip& strip, Index row) const {
    alignas(64) float values[Rows * Vecs * kLanes];
    OCTAVO_FOR_TILE (r, v) store(values + (r * Vecs + v) * kLanes, y[r][v]);
    run_epilogue(epilogue, {values, Index{Vecs} * kLanes, row, strip.column, Rows, strip.columns<Vecs>()});
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void finish(F32 (&y)[Rows][Vecs], const Strip& strip, Index row) const {
    // Partial vectors are rare, and without masks they would cost every tile its registers.
    if (!in_registers || (kParts > 1 && strip.last_lanes < kLanes)) return finish_in_memory(y, strip, row);
    const Strip whole{strip.row, strip.tiles, strip.column, kParts > 1 ? kLanes : strip.last_lanes};
    if (add) {
      const float* other = element(static_cast<const float*>(add->operand), add->stride, row, strip.column);
      OCTAVO_FOR_TILE (r, v) y[r][v] = y[r][v] + load(other + r * add->stride + v * kLanes, whole.lanes<Vecs>(v));
    }
    if (clamp.applies) {
      OCTAVO_FOR_TILE (r, v) y[r][v] = clamp(y[r][v]);
    }
    store_tile(y, whole, row);
  }
};

}  // namespace
}  // namespace octavo
