// What one task of Attention works on: some queries of one head of one sequence, and all of that sequence's keys.
#pragma once

#include "ops/attention/relative.h"
#include "ops/attention/sight.h"

namespace octavo {

struct Settings {
  float scale, fill;
  bool fills_where_true, fills_first, zeroes_masked_rows, zeroes_nan_rows;
  float cap = 0;  // Unless 0, a score becomes cap * tanh(scale * score), before the bias is added.
};

// The size of a chunk decides the order of the sums, and so the result's bits. It must not depend on the CPU or the
// threads.
constexpr Index kKeyChunk = 256;
// Up to this many queries of a head read its keys and values in place, which is faster than packing them.
constexpr Index kFewQueries = 6;

// Tokens whose depth or whose tokens are dense.
struct TokenMatrix {
  const float* data;
  Index token_stride, depth_stride, depth;
  const uint16_t* halves = nullptr;  // In place of `data`, for a head that `reads_in_place`.

  [[nodiscard]] const float* at(Index token) const { return data + token * token_stride; }
  [[nodiscard]] StoredTokens stored(Index first, Index count) const {
    const void* from = halves ? static_cast<const void*>(halves + first * token_stride) : at(first);
    return {from, token_stride, count, depth, halves != nullptr};
  }
  // Copies these tokens to dense rows.
  [[nodiscard]] TokenMatrix gathered(const Places& tokens, float* rows) const;
};

// The bias and the mask of some rows, for some keys. Either may be null.
struct ScoreTerms {
  const float* bias;
  const uint8_t* mask;
  Index bias_stride, mask_stride;
};

struct Head {
  const Settings& settings;
  TokenMatrix q, k, v;
  float* out;
  Index out_stride;
  Places queries, keys;  // Their positions before packing, which index the masks.
  Causality causality;
  Masks masks;
  const RelativeTerm &by_query, &by_key;
  bool reads_in_place = false;   // For few queries. The depth of k and v must then be dense.
  const float* sinks = nullptr;  // For each query, the score of one more key, whose value is 0.
  Index sink_stride = 0;         // In integers it must be 0.
  const float *query_products = nullptr, *key_products = nullptr;

  [[nodiscard]] bool has_relative_terms() const { return query_products || key_products; }
  // Whether the terms for these queries and keys lie in the inputs as rows, or have to be gathered.
  [[nodiscard]] bool has_dense_terms(const Places& some_keys) const {
    const bool has_masks = masks.bias || masks.mask;
    return !has_relative_terms() && !some_keys.places && !(has_masks && (queries.places || keys.places));
  }
  [[nodiscard]] ScoreTerms dense_terms(Index query, Index key) const;
  // One query's bias for some keys, with its relative terms.
  void gather_bias(Index query, const Places& some_keys, float* bias) const;
  // Divides rows of the context by their totals, into the output.
  void store(const KernelTable& kernels, Index query, Index rows, float* context, float* totals) const;
};

// Computes the queries from `first` on, over these keys.
void attend_in_floats(Call& call, const Head& head, Index first, Index count, const Places& keys);

// The same, without dividing by the totals. Each query leaves a row of `partial_width`: its weighted values in whole
// panels, the total of their weights, and the greatest score, to which those weights are relative.
void attend_partly(Call& call, const Head& head, const Places& keys, float* partial);
constexpr Index partial_width(Index width) { return round_up(width, kPanel) + kPanel; }

// Computes all queries, over the keys that they see. `blind` starts at the head's first query, and `common_place` is as
// for WordHead.
void attend_to_visible_keys(Call& call, const Head& head, const Sight& sight, const uint8_t* blind, Index common_place,
                            bool in_integers);

// Like `attend_in_floats`, in integers. The keys are rounded once, for any number of calls.
class WordHead {
 public:
  // If `common_place` is not -1, every query has the bias and the mask of that place. None may be blind.
  WordHead(Call& call, const Head& head, const Places& keys, Index common_place);
  void attend(Index first, Index count);
  // The head now has other queries, with the same places and the same keys.
  void restart() { limit_ = 0; }

 private:
  void find_bias(Index first, Index count);
  void find_limits(Index first, Index count);

  Call& call_;
  const Head& head_;
  const Places keys_;
  const bool rows_are_alike_;
  Lease memory_;
  WordAttention arguments_{};
  float* bias_rows_ = nullptr;
  int32_t limits_[kWordQueries] = {}, starts_[kWordQueries] = {};
  Index limit_ = 0;
};

// Cuts one lease into arrays of 4-byte items, each aligned for vectors. False if there is no memory.
template <size_t N>
bool take_arrays(Call& call, Lease& lease, const Index (&sizes)[N], float* (&arrays)[N]) {
  Index total = 0;
  for (const Index size : sizes) total += round_up(size, kPanel);
  auto* next = lease.take<float>(call, total);
  if (!next) return false;
  for (size_t i = 0; i < N; next += round_up(sizes[i++], kPanel)) arrays[i] = next;
  return true;
}

}  // namespace octavo
