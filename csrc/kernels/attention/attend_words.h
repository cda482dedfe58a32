// Attention whose two products are in 16-bit integers.
//
// Each lane is one query, so the softmax needs no sum or maximum across lanes, and adds its keys in their order
// whatever the CPU. The keys are taken in chunks, with a running softmax. A chunk's probabilities take in their values'
// scales, and are then rounded so that they add up to a fixed number, which keeps the second product within 32 bits.
#pragma once

#include "kernels/attention/round_tokens.h"
#include "kernels/gemm/tile.h"

namespace octavo {
namespace {

// The probabilities of a chunk share a scale, so this is part of the result and must not depend on the CPU.
constexpr int kWordChunk = 64;
// Powers of two, which divide a chunk and a panel.
constexpr int kWordRows = kTileSums >= 16 ? 8 : kTileSums >= 4 ? 4 : 2, kWordVecs = kTileSums >= 16 ? 2 : 1;
// The exponentials that overlap, as far as the registers allow; and the multiple to which a chunk is padded, with keys
// that weigh nothing.
#ifdef OCTAVO_MULTIPLIES_BY_LANE
constexpr int kExpKeys = 1, kKeyMultiple = 2 * kWordGroup;
#else
constexpr int kExpKeys = kParts == 1 ? 4 : 2, kKeyMultiple = 4;
#endif

struct WordOperand {
  const int32_t* words;
  Index across, along;  // From one row or vector to the next, and along the sum.
};

template <int Rows, int Vecs>
OCTAVO_INLINE void multiply_words(I32 (&sums)[Rows][Vecs], WordOperand left, WordOperand right, Index depth) {
  OCTAVO_FOR_TILE (r, v) sums[r][v] = splat_int(0);
#ifdef __wasm__
#pragma clang loop unroll(disable)  // As in wasm/rows.h: V8 would spill, and add up each address.
  for (; depth > 0; --depth, left.words += left.along, right.words += right.along) {
    asm("" : "+r"(left.words), "+r"(right.words));
#else
  _Pragma("GCC unroll 2") for (; depth > 0; --depth, left.words += left.along, right.words += right.along) {
#endif
    I32 vectors[Vecs];
    OCTAVO_UNROLL for (int v = 0; v < Vecs; ++v) { vectors[v] = load_words(right.words + v * right.across); }
    OCTAVO_FOR_TILE (r, v) {
      const IntRegister word = splat_int(left.words[r * left.across]).part[0];
      OCTAVO_UNROLL for (int p = 0; p < kParts; ++p) {
        sums[r][v].part[p] = add_pairs(sums[r][v].part[p], word, vectors[v].part[p]);
      }
    }
  }
}

constexpr FloatRegister kExponentMagics = FloatRegister{} + kExponentMagic;
constexpr FloatRegister kRoughExpTerms[] = {FloatRegister{} + 1.F, FloatRegister{} + 0.69328293F,
                                            FloatRegister{} + 0.24221097F};

// e^x for x <= 0, within 1e-4, relative, which is less than rounding the probabilities costs. Exactly 0 below -87.7.
template <int N>
OCTAVO_INLINE Bunch<N> rough_exp(Bunch<N> x) {
  constexpr float kLog2E = 1.44269504F;
  OCTAVO_UNROLL for (F32& vector : x.v) vector = no_less_than(-88.F, vector);
  const Bunch<N> rounded = fma(x, kLog2E, addend(kExponentMagics)), fraction = fma(x, kLog2E, kExponentMagic - rounded);
  Bunch<N> mantissa = fma(fraction, 0.05500893F, addend(kRoughExpTerms[2]));
  mantissa = fma(mantissa, fraction, addend(kRoughExpTerms[1]));
  mantissa = fma(mantissa, fraction, addend(kRoughExpTerms[0]));
  OCTAVO_EACH_VECTOR(mantissa.v[i] * from_bits(bits_of(rounded.v[i]) << 23));
}

// Up to 16 queries, and their softmax so far.
class QueryLanes {
 public:
  // Not an array of F32, whose elements GCC would copy in pieces.
  alignas(64) float scores[kWordChunk][kLanes];
  F32 scales;

  OCTAVO_INLINE void start(const WordAttention& attention, Index first) {
    a_ = &attention;
    first_ = first;
    count_ = up_to(attention.queries.count - first, kLanes);
    width_ = (attention.keys.width + kLanes - 1) / kLanes * kLanes;
    greatest_ = splat(attention.sink ? *attention.sink : -kInfinity);
    total_ = splat(attention.sink ? 1 : 0);
    scales = round_queries(attention.queries, first, attention.scratch + first * word_stride(attention.keys.depth)) *
             splat(attention.scale);
    float* context = attention.context + first * width_;
    const Index rows = (count_ + kWordRows - 1) / kWordRows * Index{kWordRows};
    for (Index at = 0; at < rows * width_; at += kLanes) store(context + at, splat(0));
  }

  // Takes in `scores`, which are those of `keys` keys from `key` on.
  __attribute__((noinline)) void attend(Index key, int keys) {
    if (a_->cap != 0) cap_scores(keys);
    if (a_->bias) add_bias(key, keys);
    if (a_->starts && key < a_->starts[first_ + count_ - 1]) hide_earlier_keys(key, keys);
    if (a_->limits && a_->limits[first_] < key + keys) hide_later_keys(key, keys);
    const int padded = (keys + kKeyMultiple - 1) / kKeyMultiple * kKeyMultiple;
    for (int i = keys; i < padded; ++i) store(scores[i], splat(-kInfinity));
    round_probabilities(a_->keys.value_scales + key, padded);
    const int32_t* values = a_->keys.values + key / 2 * width_;
    Index column = 0;
    if constexpr (kWordVecs > 1) {
      for (; column + kLanes < width_; column += Index{2} * kLanes) add_values<2>(values, column, padded / 2);
    }
    for (; column < width_; column += kLanes) add_values<1>(values, column, padded / 2);
  }

  OCTAVO_INLINE void finish() const { store(a_->totals + first_, total_); }

 private:
  OCTAVO_INLINE void add_bias(Index key, int keys) {
    const float* bias = a_->bias + first_ * a_->bias_stride + key;
    if (a_->bias_stride == 0) {
      for (int i = 0; i < keys; ++i) store(scores[i], load(scores[i]) + splat(bias[i]));
      return;
    }
    for_pieces<kLanes>(keys, [&](Index at, int count) OCTAVO_ALWAYS {
      F32 square[kLanes];
      OCTAVO_UNROLL for (int r = 0; r < kLanes; ++r) {
        square[r] = load(bias + lesser(r, count_ - 1) * a_->bias_stride + at, count);
      }
      transpose(square);
      // Scores beyond the last key are overwritten later.
      OCTAVO_UNROLL for (int i = 0; i < kLanes; ++i) {
        const I32 hidden = square[i] < splat(kHidingBias * (1 - 0x1p-24F));
        store(scores[at + i], select(hidden, splat(-kInfinity), load(scores[at + i]) + square[i]));
      }
    });
  }

  OCTAVO_INLINE void cap_scores(int keys) {
    for (int i = 0; i < keys; ++i) store(scores[i], tanh(Bunch<1>{load(scores[i])}).v[0] * splat(a_->cap));
  }

  OCTAVO_INLINE void hide_earlier_keys(Index key, int keys) {
    const I32 starts = load_words(a_->starts + first_);
    for (int i = 0; i < keys; ++i)
      store(scores[i], select(splat_int(static_cast<int32_t>(key + i)) < starts, splat(-kInfinity), load(scores[i])));
  }

  OCTAVO_INLINE void hide_later_keys(Index key, int keys) {
    const I32 limits = load_words(a_->limits + first_);
    for (int i = 0; i < keys; ++i)
      store(scores[i], select(splat_int(static_cast<int32_t>(key + i)) < limits, load(scores[i]), splat(-kInfinity)));
  }

  OCTAVO_INLINE F32 raise_greatest(int keys) {
    F32 greatest[4] = {greatest_, greatest_, greatest_, greatest_};
    for (int i = 0; i < keys; i += 4) {
      OCTAVO_UNROLL for (int j = 0; j < 4; ++j) { greatest[j] = raised_to(greatest[j], load(scores[i + j])); }
    }
    const F32 before = greatest_;
    greatest_ = max(max(greatest[0], greatest[1]), max(greatest[2], greatest[3]));
    // While every key so far is hidden, any finite origin gives the weights 0 rather than NaN.
    const F32 origin = select(splat(-kInfinity) < greatest_, greatest_, splat(0));
    const F32 shrink = exp(Bunch<1>{before - origin}).v[0];
    store(shrinks_, shrink);
    total_ = total_ * shrink;
    return origin;
  }

  OCTAVO_INLINE void round_probabilities(const float* value_scales, int keys) {
    const F32 origin = raise_greatest(keys);
    F32 total = splat(0), mass = splat(0);
    for (int i = 0; i < keys; i += kExpKeys) {
      Bunch<kExpKeys> x;
      OCTAVO_UNROLL for (int j = 0; j < kExpKeys; ++j) { x.v[j] = load(scores[i + j]) - origin; }
      x = rough_exp(x);
      OCTAVO_UNROLL for (int j = 0; j < kExpKeys; ++j) {
        total = total + x.v[j];
        const F32 weighted = x.v[j] * splat(value_scales[i + j]);
        store(scores[i + j], weighted);
        mass = mass + weighted;
      }
    }
    total_ = total_ + total;
    mass = max(mass, splat(1e-33F));
    store(units_, mass * splat(1 / kTokenLength));
    const F32 factor = splat(kTokenLength) / mass;
    const auto words = [&](Index pair) OCTAVO_ALWAYS {
      return words_of(low_codes(load(scores[2 * pair]), factor), low_codes(load(scores[2 * pair + 1]), factor));
    };
#ifdef OCTAVO_MULTIPLIES_BY_LANE
    store_split(probabilities_[0], keys / 2, kLanes, words);
#else
    for (int pair = 0; pair < keys / 2; ++pair) store_words(probabilities_[pair], words(pair));
#endif
  }

  template <int Vecs>
  OCTAVO_INLINE void add_values(const int32_t* values, Index column, int pairs) const {
    constexpr int Rows = kWordRows;  // NOLINT(readability-identifier-naming): OCTAVO_FOR_TILE reads it.
    const Index width = width_;
    for (int row = 0; row < count_; row += Rows) {
      I32 sums[Rows][Vecs];
#ifdef OCTAVO_MULTIPLIES_BY_LANE
      multiply_split(sums, probabilities_[0], row, values + column, width, pairs);
#else
      multiply_words(sums, {probabilities_[0] + row, 1, kLanes}, {values + column, kLanes, width}, pairs);
#endif
      float* context = a_->context + (first_ + row) * width + column;
      OCTAVO_FOR_TILE (r, v) {
        float* at = context + r * width + v * kLanes;
        store(at, fma(to_float(sums[r][v]), splat(units_[row + r]), load(at) * splat(shrinks_[row + r])));
      }
    }
  }

  F32 greatest_, total_;
  alignas(64) int32_t probabilities_[kWordChunk / 2][kLanes];
  float shrinks_[kLanes], units_[kLanes];
  const WordAttention* a_;
  Index first_, width_;
  int count_;
};

template <int Vecs>
__attribute__((noinline)) void score_chunk(const WordKeys& keys, const int32_t* queries, Index key, int count,
                                           QueryLanes* lanes) {
  constexpr int Rows = kWordRows;  // NOLINT(readability-identifier-naming): OCTAVO_FOR_TILE reads it.
  const Index stride = word_stride(keys.depth), words = words_in(keys.depth);
  const int32_t* left = keys.keys + key * stride;
  const float* scales = keys.key_scales + key;
  for (int row = 0; row < count; row += Rows) {
    I32 sums[Rows][Vecs];
#ifdef OCTAVO_MULTIPLIES_BY_LANE
    multiply_split(sums, left + row / kLanes * kLanes * stride, row % kLanes, queries, kLanes, words);
#else
    multiply_words(sums, {left + row * stride, stride, 1}, {queries, stride * kLanes, kLanes}, words);
#endif
    OCTAVO_FOR_TILE (r, v)
      store(lanes[v].scores[row + r], to_float(sums[r][v]) * splat(scales[row + r]) * lanes[v].scales);
  }
}

// All queries take a chunk in turn, while its keys and values are in L1.
void attend_words(const WordAttention& a) {
  static_assert(kWordQueries == 2 * kLanes);
  QueryLanes lanes[2];
  const int vecs = a.queries.count > kLanes ? 2 : 1;
  for (int v = 0; v < vecs; ++v) lanes[v].start(a, Index{v} * kLanes);
  const Index seen = a.limits ? a.limits[a.queries.count - 1] : a.keys.count;
  for (Index key = a.starts ? a.starts[0] / kWordChunk * kWordChunk : 0; key < seen; key += kWordChunk) {
    const int keys = up_to(seen - key, kWordChunk);
    if (kWordVecs == 2 && vecs == 2) {
      score_chunk<kWordVecs>(a.keys, a.scratch, key, keys, lanes);
    } else {
      for (int v = 0; v < vecs; ++v)
        score_chunk<1>(a.keys, a.scratch + v * word_stride(a.keys.depth) * kLanes, key, keys, lanes + v);
    }
    for (int v = 0; v < vecs; ++v) lanes[v].attend(key, keys);
  }
  for (int v = 0; v < vecs; ++v) lanes[v].finish();
}

}  // namespace
}  // namespace octavo
