// The arguments of attention's kernels.
//
// In integers, queries, keys and values are rounded to 16-bit codes, with a scale for each token. A word is two such
// codes, which one lane multiplies and adds. No scale spans tokens, so a row's result depends only on the keys that it
// sees.
#pragma once

#include "base/limits.h"

namespace octavo {

// A bias of this or less hides its key, in a row that sees some other key.
constexpr float kHidingBias = -10000;
// The most queries of one call.
constexpr Index kWordQueries = 32;

// Token i is `depth` floats at data + picks[i] * stride.
struct TokenRows {
  const float* data;
  Index stride;
  const int32_t* picks;  // Null means 0, 1, 2 and so on.
  Index count, depth;
};

// Rounded keys and values. Each array has room for `count` rounded up to whole panels.
// On Arm the same room holds another layout, which kernels/arm/split_words.h describes.
struct WordKeys {
  Index count, depth, width;
  int32_t* keys;    // [count][word_stride(depth)]
  int32_t* values;  // [count / 2][width in whole panels], with two consecutive tokens in each word
  float *key_scales, *value_scales;
};
// Always inlined, since the units must share no function, even in an unoptimized build.
__attribute__((always_inline)) constexpr Index word_stride(Index depth) {
  return (depth + 2 * kPanel - 1) / (2 * kPanel) * kPanel;
}

// context / total = softmax(scale * queries keys' + bias) values
struct WordAttention {
  TokenRows queries;
  float scale;
  WordKeys keys;
  const float* bias;      // One for each key. May be null.
  Index bias_stride;      // From one query to the next. If 0, no key may be hidden.
  const int32_t* limits;  // How many of the keys each of kWordQueries queries sees, never falling. Null means all.
  const int32_t* starts;  // How many of the first keys each query does not see, never falling. Null means none.
  float cap;              // Unless 0, a scaled score becomes cap * tanh(score), before the bias is added.
  const float* sink;      // The score of one more key, whose value is 0. May be null.
  int32_t* scratch;       // kWordQueries * word_stride(depth)
  float* context;         // kWordQueries rows of the width in whole panels.
  float* totals;          // kWordQueries
};

// Token i is `depth` floats or float16s, from element i * stride on.
struct StoredTokens {
  const void* data;
  Index stride, count, depth;
  bool are_halves;
};

// A product of a few rows with tokens. The rows of `out` are padded to whole panels.
struct FewRows {
  const float* left;
  Index left_stride, rows;
  StoredTokens tokens;
  Index ahead;  // What lies this many bytes from each token is prefetched.
  float* out;
  Index out_stride;
};

// The rotary embedding turns `pairs` pairs at the start of a row. They are neighbours if `interleaved`, and otherwise
// `pairs` apart.
struct Rotation {
  const float *cos, *sin;
  Index stride;  // Of the tables, from one row to the next.
  Index pairs;
  Index second;  // 0 if a pair shares an entry of the tables. Otherwise `pairs`, and the entries lie as the values do.
  bool interleaved;
};

}  // namespace octavo
