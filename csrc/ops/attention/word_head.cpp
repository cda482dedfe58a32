// One head in integers. kernels/attention says how it is rounded.
#include "ops/attention/head.h"

namespace octavo {

WordHead::WordHead(Call& call, const Head& head, const Places& keys, Index common_place)
    : call_(call), head_(head), keys_(keys), rows_are_alike_(common_place >= 0 && !head.has_relative_terms()) {
  const Index count = keys.count, padded = round_up(count, kPanel), depth = head.k.depth, width = head.v.depth;
  const auto copy_size = [&](const TokenMatrix& x) { return x.depth_stride == 1 ? 0 : count * x.depth; };
  enum Array : uint8_t {
    kKeys,
    kValues,
    kKeyScales,
    kValueScales,
    kQueries,
    kContext,
    kTotals,
    kBias,
    kK,
    kV,
    kArrays
  };
  const Index sizes[kArrays] = {padded * word_stride(depth),
                                padded / 2 * round_up(width, kPanel),
                                padded,
                                padded,
                                kWordQueries * word_stride(depth),
                                kWordQueries * round_up(width, kPanel),
                                kWordQueries,
                                count * (rows_are_alike_ ? 1 : kWordQueries),
                                copy_size(head.k),
                                copy_size(head.v)};
  float* arrays[kArrays];
  if (!take_arrays(call, memory_, sizes, arrays)) return;

  const auto words = [&](Array which) { return reinterpret_cast<int32_t*>(arrays[which]); };
  const auto rows_of = [&](const TokenMatrix& x, Array copy) -> TokenRows {
    if (x.depth_stride != 1) return {x.gathered(keys, arrays[copy]).data, x.depth, nullptr, count, x.depth};
    return {keys.places ? x.data : x.at(keys.start), x.token_stride, keys.places, count, x.depth};
  };
  arguments_.scale = head.settings.scale, arguments_.cap = head.settings.cap;
  arguments_.keys = {count, depth, width, words(kKeys), words(kValues), arrays[kKeyScales], arrays[kValueScales]};
  arguments_.scratch = words(kQueries), arguments_.context = arrays[kContext], arguments_.totals = arrays[kTotals];
  call.kernels.round_keys(rows_of(head.k, kK), rows_of(head.v, kV), arguments_.keys);

  bias_rows_ = arrays[kBias];
  for (Index i = 0; rows_are_alike_ && head.masks.bias && i < count; ++i) {
    bias_rows_[i] = head.masks.bias_at(common_place, head.keys[keys[i]]);
    if (bias_rows_[i] != 0) arguments_.bias = bias_rows_;
  }
}

void WordHead::attend(Index first, Index count) {
  for (const Index end = first + count; bias_rows_ && first < end; first += kWordQueries) {
    const Index rows = min_of(kWordQueries, end - first);
    if (!rows_are_alike_) find_bias(first, rows);
    if (head_.causality.growth != 0) find_limits(first, rows);
    arguments_.queries = {head_.q.at(first), head_.q.token_stride, nullptr, rows, head_.q.depth};
    arguments_.sink = head_.sinks;
    call_.kernels.attend_words(arguments_);
    head_.store(call_.kernels, first, rows, arguments_.context, arguments_.totals);
  }
}

void WordHead::find_bias(Index first, Index count) {
  if (head_.has_dense_terms(keys_) && !head_.masks.mask) {
    const ScoreTerms terms = head_.dense_terms(first, keys_.start);
    arguments_.bias = terms.bias, arguments_.bias_stride = terms.bias_stride;
    return;
  }
  arguments_.bias = bias_rows_, arguments_.bias_stride = keys_.count;
  for (Index row = 0; row < count; ++row) {
    float* bias = bias_rows_ + row * keys_.count;
    head_.gather_bias(first + row, keys_, bias);
    const Index place = head_.queries[first + row];
    for (Index i = 0; head_.masks.mask && i < keys_.count; ++i)
      bias[i] = head_.masks.fills(place, head_.keys[keys_[i]]) ? kHidingBias : bias[i];
  }
}

// Queries come in order, so the limit only rises.
void WordHead::find_limits(Index first, Index count) {
  for (Index row = 0; row < kWordQueries; ++row) {
    while (row < count && limit_ < keys_.count && keys_[limit_] < head_.causality.limit(first + row)) ++limit_;
    limits_[row] = static_cast<int32_t>(limit_);
  }
  arguments_.limits = limits_;
  if (!head_.causality.window) return;
  for (Index row = 0; row < kWordQueries; ++row)
    starts_[row] = static_cast<int32_t>(head_.causality.start(first + row));
  arguments_.starts = starts_;
}

}  // namespace octavo
