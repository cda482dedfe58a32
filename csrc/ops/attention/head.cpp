#include "ops/attention/head.h"

namespace octavo {

TokenMatrix TokenMatrix::gathered(const Places& tokens, float* rows) const {
  for (Index i = 0; i < tokens.count; ++i) {
    const float* token = at(tokens[i]);
    if (depth_stride == 1) {
      __builtin_memcpy(rows + i * depth, token, depth * sizeof(float));
    } else {
      for (Index d = 0; d < depth; ++d) rows[i * depth + d] = token[d * depth_stride];
    }
  }
  return {rows, depth, 1, depth};
}

ScoreTerms Head::dense_terms(Index query, Index key) const {
  const Index row = queries[query], column = keys[key];
  return {masks.bias ? masks.bias + row * masks.bias_stride + column : nullptr,
          masks.mask ? masks.mask + row * masks.mask_stride + column : nullptr, masks.bias_stride, masks.mask_stride};
}

void Head::gather_bias(Index query, const Places& some_keys, float* bias) const {
  const Index row = queries[query], count = some_keys.count;
  const auto gather = [&](auto key, auto place) {
    // The stores cannot change these copies, which therefore stay in registers.
    const Masks own_masks = masks;
    const RelativeTerm of_query = by_query, of_key = by_key;
    for (Index i = 0; i < count; ++i) bias[i] = own_masks.bias_at(row, place(i));
    for (Index i = 0; query_products && i < count; ++i) bias[i] += of_query.at(query_products, query, row, place(i));
    for (Index i = 0; key_products && i < count; ++i) bias[i] += of_key.at(key_products, key(i), place(i), row);
  };
  if (keys.places || some_keys.places)
    return gather([&](Index i) { return some_keys[i]; }, [&](Index i) { return keys[some_keys[i]]; });
  const Index first = some_keys.start, first_place = keys.start + first;
  gather([=](Index i) { return first + i; }, [=](Index i) { return first_place + i; });
}

void Head::store(const KernelTable& kernels, Index query, Index rows, float* context, float* totals) const {
  const Index stride = round_up(v.depth, kPanel);
  for (Index row = 0; row < rows; ++row) {
    const bool zeroed = keys.count == 0 || (totals[row] == 0 && settings.zeroes_masked_rows) ||
                        (__builtin_isnan(totals[row]) && settings.zeroes_nan_rows);
    if (!zeroed) continue;
    __builtin_memset(context + row * stride, 0, stride * sizeof(float));
    totals[row] = 1;
  }
  kernels.divide_rows(context, stride, totals, rows, v.depth, out + query * out_stride, out_stride);
}

void attend_to_visible_keys(Call& call, const Head& head, const Sight& sight, const uint8_t* blind, Index common_place,
                            bool in_integers) {
  const auto for_runs = [&](bool of_blind, const auto& attend) {
    for (Index first = 0, end = 0; first < head.queries.count; first = end) {
      end = blind ? first + 1 : head.queries.count;
      while (end < head.queries.count && blind[end] == blind[first]) ++end;
      if ((blind && blind[first]) == of_blind) attend(first, end - first);
    }
  };
  for_runs(true, [&](Index first, Index count) { attend_in_floats(call, head, first, count, {0, head.keys.count}); });
  if (!in_integers || sight.keys.count == 0)
    return for_runs(false, [&](Index first, Index count) { attend_in_floats(call, head, first, count, sight.keys); });
  WordHead words(call, head, sight.keys, common_place);
  for_runs(false, [&](Index first, Index count) { words.attend(first, count); });
}

}  // namespace octavo
