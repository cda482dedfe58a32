// The two products of attention for a few queries, on keys and values that are read where they lie.
//
// Packing would cost more than these products do. They are bound by memory, so each fetches what the next will read.
#pragma once

#include "kernels/gemm/tile.h"
#include "simd/halves.h"

namespace octavo {
namespace {

template <class Item>
OCTAVO_INLINE F32 load_and_fetch(const Item* from, int count, Index ahead) {
  prefetch_to_l2(reinterpret_cast<uintptr_t>(from) + ahead);
  return load(from, count);
}

// This and `sum_each` add lanes in the order of `sum_lanes`, which is the same on every ISA.
OCTAVO_INLINE FloatRegister sum_parts(F32 v) {
  OCTAVO_UNROLL for (int half = kParts / 2; half > 0; half /= 2) {
    OCTAVO_UNROLL for (int p = 0; p < half; ++p) { v.part[p] += v.part[p + half]; }
  }
  return v.part[0];
}

// Lane i of the result is the sum of sums[i]. It leaves that in sums[0].
template <int Width = kRegisterLanes / 2>
OCTAVO_INLINE void sum_each(FloatRegister (&sums)[kRegisterLanes]) {
  OCTAVO_UNROLL for (int i = 0; i < Width; ++i) {
    const FloatRegister a = sums[i], b = sums[i + Width];
    sums[i] = shuffle<exchanged_lane<Width, 0>>(a, b) + shuffle<exchanged_lane<Width, 1>>(a, b);
  }
  if constexpr (Width > 1) sum_each<Width / 2>(sums);
}

template <int Rows, class Item>
__attribute__((noinline)) void score_some(const FewRows& few, const float* queries, float* scores) {
  constexpr int Vecs = 2;  // NOLINT(readability-identifier-naming): OCTAVO_FOR_TILE reads it. Here they are keys.
  const StoredTokens keys = few.tokens;
  const Index stride = few.left_stride, ahead = few.ahead;
  for (Index first = 0; first < keys.count; first += kRegisterLanes) {
    FloatRegister parts[Rows][kRegisterLanes];
    for (int i = 0; i < kRegisterLanes; i += Vecs) {
      const Item* key[Vecs];
      OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
        key[v] = static_cast<const Item*>(keys.data) + lesser(first + i + v, keys.count - 1) * keys.stride;
      }
      F32 sums[Rows][Vecs];
      OCTAVO_FOR_TILE (r, v) sums[r][v] = splat(0);
      for_pieces<kLanes>(keys.depth, [&](Index at, int count) OCTAVO_ALWAYS {
        F32 x[Vecs];
        OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { x[v] = load_and_fetch(key[v] + at, count, ahead); }
        OCTAVO_FOR_TILE (r, v) sums[r][v] = fma(load(queries + r * stride + at, count), x[v], sums[r][v]);
      });
      OCTAVO_FOR_TILE (r, v) parts[r][i + v] = sum_parts(sums[r][v]);
    }
    for (int r = 0; r < Rows; ++r) {
      FloatRegister sums[kRegisterLanes];
      OCTAVO_UNROLL for (int i = 0; i < kRegisterLanes; ++i) { sums[i] = parts[r][i]; }
      sum_each(sums);
      write(scores + r * few.out_stride + first, sums[0]);
    }
  }
}

template <int Rows, int Vecs, class Item>
OCTAVO_INLINE void weigh_columns(const FewRows& few, const float* weights, float* context, Index column, int lanes) {
  const Index keys = few.tokens.count, stride = few.tokens.stride, weight_stride = few.left_stride, ahead = few.ahead;
  const Item* value = static_cast<const Item*>(few.tokens.data) + column;
  F32 sums[Rows][Vecs];
  OCTAVO_FOR_TILE (r, v) sums[r][v] = load(context + r * few.out_stride + column + v * kLanes);
  for (Index key = 0; key < keys; ++key, value += stride) {
    OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) {
      const bool starts_line = v * kLanes * sizeof(Item) % 64 == 0;
      const F32 x = starts_line ? load_and_fetch(value + v * kLanes, lanes, ahead) : load(value + v * kLanes, lanes);
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        sums[r][v] = fma(splat(weights[r * weight_stride + key]), x, sums[r][v]);
      }
    }
  }
  OCTAVO_FOR_TILE (r, v) store(context + r * few.out_stride + column + v * kLanes, sums[r][v]);
}

template <int Rows, class Item>
__attribute__((noinline)) void weigh_some(const FewRows& few, const float* weights, float* context) {
  constexpr int kVecs = kTileSums >= 4 * Rows ? 4 : kTileSums >= 2 * Rows ? 2 : 1;
  const Index width = few.tokens.depth;
  Index column = 0;
  for (; column + Index{kVecs} * kLanes <= width; column += Index{kVecs} * kLanes)
    weigh_columns<Rows, kVecs, Item>(few, weights, context, column, kLanes);
  for (; column < width; column += kLanes)
    weigh_columns<Rows, 1, Item>(few, weights, context, column, up_to(width - column, kLanes));
}

// Calls body(rows, item, left, out) on as many rows as fit in the registers together. `item` only carries its type.
template <class Body>
OCTAVO_INLINE void for_few_rows(const FewRows& few, Body body) {
  constexpr int kMost = kTileSums >= 6 ? 3 : 1;
  for (Index row = 0, rows = 0; row < few.rows; row += rows) {
    rows = few.rows - row == kMost + 1 ? (kMost + 1) / 2 : up_to(few.rows - row, kMost);
    const auto with = [&](auto count) OCTAVO_ALWAYS {
      const float* left = few.left + row * few.left_stride;
      float* out = few.out + row * few.out_stride;
      few.tokens.are_halves ? body(count, Half{}, left, out) : body(count, float{}, left, out);
    };
    rows == 1 ? with(Constant<1>{}) : rows == 2 ? with(Constant<lesser(2, kMost)>{}) : with(Constant<kMost>{});
  }
}

void score_few(const FewRows& few) {
  for_few_rows(few, [&](auto rows, auto item, const float* queries, float* scores)
                        OCTAVO_ALWAYS { score_some<rows, decltype(item)>(few, queries, scores); });
}

void weigh_few(const FewRows& few) {
  for_few_rows(few, [&](auto rows, auto item, const float* weights, float* context)
                        OCTAVO_ALWAYS { weigh_some<rows, decltype(item)>(few, weights, context); });
}

}  // namespace
}  // namespace octavo
