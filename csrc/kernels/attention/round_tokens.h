// Rounds tokens to 16-bit codes.
//
// A token is scaled by its Euclidean length, not by its largest element. By Cauchy and Schwarz, the product of two such
// tokens then fits in 32 bits at any depth, and a token with a few huge elements still uses all 16 bits.
#pragma once

#include "kernels/attention/word_math.h"
#include "kernels/quantize/codes.h"
#ifdef OCTAVO_MULTIPLIES_BY_LANE
#include "kernels/arm/split_words.h"
#endif

namespace octavo {
namespace {

// The length of a token in codes. It leaves room for rounding, and for splitting a code into two signed bytes.
constexpr float kTokenLength = 32600;
constexpr float kShortestToken = 1e-18F;  // Below it the squares underflow.

// The nearest whole number to x * factor is in the low 16 bits of each lane.
OCTAVO_INLINE I32 low_codes(F32 x, F32 factor) {
  static constexpr FloatRegister kMagic = FloatRegister{} + 0x1.8p23F;
  return bits_of(fma(x, factor, nth(addend(kMagic), 0)));
}

OCTAVO_INLINE const float* row_of(const TokenRows& tokens, Index token) {
  return tokens.data + (tokens.picks ? tokens.picks[token] : token) * tokens.stride;
}

// Up to 16 tokens, whose lengths are found together. Lanes beyond the last token repeat it.
struct TokenPanel {
  const float* rows[kLanes];
  float factors[kLanes];
  F32 scales;  // NaN for a token that is not finite.

  OCTAVO_INLINE TokenPanel(const TokenRows& tokens, Index first) {
    // A head's part of each token lies far from the next, where the hardware's prefetcher does not look.
    for (Index token = first ? first + kLanes : 0; token < lesser(first + Index{2} * kLanes, tokens.count); ++token) {
      for (Index at = 0; at < tokens.depth; at += kLanes) prefetch_to_l1(row_of(tokens, token) + at);
    }
    alignas(64) float squares[kLanes][kLanes];
    for (int i = 0; i < kLanes; ++i) {
      const float* row = rows[i] = row_of(tokens, lesser(first + i, tokens.count - 1));
      F32 sum = splat(0);
      for_pieces<kLanes>(tokens.depth, [&](Index at, int count) OCTAVO_ALWAYS {
        const F32 x = load(row + at, count);
        sum = fma(x, x, sum);
      });
      store(squares[i], sum);
    }
    F32 sums[kLanes];
    OCTAVO_UNROLL for (int i = 0; i < kLanes; ++i) { sums[i] = load(squares[i]); }
    // Each round halves the vectors, and the lanes that one token has. It leaves token i's sum in lane i.
    OCTAVO_UNROLL for (int half = kLanes / 2; half > 0; half /= 2) {
      OCTAVO_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
        if (i < half) sums[i] = zip<0>(sums[i], sums[i + half]) + zip<1>(sums[i], sums[i + half]);
      }
    }
    store(factors, sums[0]);
    for (float& square : factors) square = __builtin_sqrtf(square);
    const F32 lengths = max(splat(kShortestToken), load(factors));
    store(factors, splat(kTokenLength) / lengths);
    scales = lengths * splat(1 / kTokenLength) + lengths * splat(0);
  }

  // Words for 32 of a token's depth. Queries and keys pair their elements alike, which is all that their product needs.
  // The last 16 or fewer fill only 8 words.
  [[nodiscard]] OCTAVO_INLINE I32 words(int token, Index at, Index depth) const {
    const F32 factor = splat(factors[token]);
    const int left = up_to(depth - at, 2 * kLanes);
    const I32 low = low_codes(load(rows[token] + at, left), factor);
    if (left <= kLanes) return words_of(low, bits_of(swap_lanes<kLanes / 2>(from_bits(low))));
    return words_of(low, low_codes(load(rows[token] + at + kLanes, left - kLanes), factor));
  }
};

constexpr Index words_in(Index depth) { return (depth + kLanes - 1) / kLanes * (kLanes / 2); }

// Writes [word][16 tokens].
OCTAVO_INLINE void write_across_lanes(const TokenPanel& panel, Index depth, int32_t* words) {
  for (Index at = 0; at < depth; at += Index{2} * kLanes) {
    int32_t* rows = words + at / 2 * kLanes;
    for (Index i = 0; i < kLanes; ++i) store_words(rows + i * kLanes, panel.words(static_cast<int>(i), at, depth));
    F32 square[kLanes];
    OCTAVO_UNROLL for (Index i = 0; i < kLanes; ++i) { square[i] = from_bits(load_words(rows + i * kLanes)); }
    transpose(square);
    OCTAVO_UNROLL for (Index i = 0; i < kLanes; ++i) { store_words(rows + i * kLanes, bits_of(square[i])); }
  }
#ifdef OCTAVO_MULTIPLIES_BY_LANE
  split_words(words, words_in(depth), kLanes);
#endif
}

// Returns their scales.
inline F32 round_queries(const TokenRows& queries, Index first, int32_t* words) {
  const TokenPanel panel(queries, first);
  write_across_lanes(panel, queries.depth, words);
  return panel.scales;
}

void round_keys(const TokenRows& keys, const TokenRows& values, const WordKeys& out) {
  const Index key_stride = word_stride(keys.depth), value_stride = (values.depth + kLanes - 1) / kLanes * kLanes;
  for (Index first = 0; first < keys.count; first += kLanes) {
    const TokenPanel k(keys, first), v(values, first);
    // A value that is not finite spoils its key's score instead, since a row that hides the key replaces the score.
    store(out.key_scales + first, k.scales + v.scales * splat(0));
    store(out.value_scales + first, max(v.scales, splat(0)));
#ifdef OCTAVO_MULTIPLIES_BY_LANE
    write_across_lanes(k, keys.depth, out.keys + first * key_stride);
#else
    for (int i = 0; i < kLanes; ++i) {
      int32_t* words = out.keys + (first + i) * key_stride;
      for (Index at = 0; at < keys.depth; at += Index{2} * kLanes)
        store_words(words + at / 2, k.words(i, at, keys.depth));
    }
#endif
    for (int i = 0; i < kLanes; i += 2) {
      int32_t* words = out.values + (first + i) / 2 * value_stride;
      for_pieces<kLanes>(values.depth, [&](Index at, int count) OCTAVO_ALWAYS {
        store_words(words + at, words_of(low_codes(load(v.rows[i] + at, count), splat(v.factors[i])),
                                         low_codes(load(v.rows[i + 1] + at, count), splat(v.factors[i + 1]))));
      });
    }
#ifdef OCTAVO_MULTIPLIES_BY_LANE
    for (Index at = 0; at < value_stride; at += kLanes)
      split_words(out.values + first / 2 * value_stride + at, kLanes / 2, value_stride);
#endif
  }
}

}  // namespace
}  // namespace octavo
