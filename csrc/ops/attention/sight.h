// Which keys the queries of one sequence can see.
//
// A key is hidden from a query if the mask fills its score, or its bias is kHidingBias or less. That holds only in a
// row that clearly sees some key. Any other row is blind, and is computed as written, over every key.
#pragma once

#include "ops/attention/head_view.h"
#include "ops/attention/sequences.h"

namespace octavo {

// The bias and the mask of one head of one sequence, by the places of queries and keys. Either may be null.
struct Masks {
  const float* bias;
  const uint8_t* mask;
  Index bias_stride, mask_stride;
  bool fills_where_true;

  static Masks of(const HeadView& bias, const HeadView& mask, Index batch, Index head, bool fills_where_true) {
    return {bias.at<float>(batch, head, 0), mask.at<uint8_t>(batch, head, 0), bias.strides[kToken],
            mask.strides[kToken], fills_where_true};
  }
  [[nodiscard]] bool fills(Index query, Index key) const {
    return mask && (mask[query * mask_stride + key] != 0) == fills_where_true;
  }
  [[nodiscard]] float bias_at(Index query, Index key) const { return bias ? bias[query * bias_stride + key] : 0; }
};

// Query i sees at most the first `first + i * growth` keys. If `window` is not 0, it sees only the last `window` of
// those.
struct Causality {
  Index first, growth, window = 0;

  [[nodiscard]] Index limit(Index query) const { return first + query * growth; }
  [[nodiscard]] Index start(Index query) const { return window ? max_of(0, limit(query) - window) : 0; }
};

struct Sight {
  Places keys;           // Those that some query sees, by their number in the sequence.
  const uint8_t* blind;  // For each query. Null if none is.
  Index common_query;    // If all queries that are not blind have the same bias and mask, one of them. Otherwise -1.
};

constexpr Index sight_scratch(Index queries, Index keys) { return 2 * keys + ceil_div(queries, 4); }

// The result points into `scratch`, which has sight_scratch(queries.count, keys.count) elements.
Sight find_sight(const Masks& masks, const Places& queries, const Places& keys, Causality causality, int32_t* scratch);

// Views a bias or a mask, which may be absent, as [batch, head, query, key]. It gets an element for each key.
Status view_mask(Call& call, int input, Type type, int most_axes, Index keys, HeadView& view);

}  // namespace octavo
