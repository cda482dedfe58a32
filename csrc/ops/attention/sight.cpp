#include "ops/attention/sight.h"

namespace octavo {
namespace {

// A key with a bias above this outweighs any hidden one.
constexpr float kClearBias = kHidingBias / 2;

template <class T>
bool rows_are_equal(const T* rows, Index stride, Index a, Index b, const Places& keys) {
  if (!rows || stride == 0) return true;
  const Index span = keys[keys.count - 1] + 1 - keys[0];
  return __builtin_memcmp(rows + a * stride + keys[0], rows + b * stride + keys[0], span * sizeof(T)) == 0;
}

Index first_clear_key(const Masks& masks, Index query, const Places& keys) {
  Index key = 0;
  while (key < keys.count && (masks.fills(query, keys[key]) || !(masks.bias_at(query, keys[key]) > kClearBias))) ++key;
  return key;
}

// Keeps those of `unseen` that this query does not see either, and returns how many they are.
Index keep_hidden(const Masks& masks, Index query, const Places& keys, int32_t* unseen, Index count) {
  Index kept = 0;
  for (Index i = 0; i < count; ++i) {
    const Index key = keys[unseen[i]];
    if (masks.fills(query, key) || masks.bias_at(query, key) <= kHidingBias) unseen[kept++] = unseen[i];
  }
  return kept;
}

}  // namespace

Sight find_sight(const Masks& masks, const Places& queries, const Places& keys, Causality causality, int32_t* scratch) {
  int32_t *seen = scratch, *unseen = scratch + keys.count;
  auto* blind = reinterpret_cast<uint8_t*>(scratch + 2 * keys.count);
  for (int32_t key = 0; key < keys.count; ++key) unseen[key] = key;
  Index unseen_count = keys.count, common = -1, common_clear_key = 0;
  bool are_alike = true, has_blind = false;
  for (Index query = 0; query < queries.count; ++query) {
    const Index place = queries[query];
    const bool is_alike = are_alike && common >= 0 &&
                          rows_are_equal(masks.bias, masks.bias_stride, place, queries[common], keys) &&
                          rows_are_equal(masks.mask, masks.mask_stride, place, queries[common], keys);
    const Index clear_key = is_alike ? common_clear_key : first_clear_key(masks, place, keys);
    blind[query] = clear_key >= min_of(keys.count, causality.limit(query));
    has_blind = has_blind || blind[query];
    if (blind[query] || is_alike) continue;
    are_alike = common < 0;
    common = query, common_clear_key = clear_key;
    unseen_count = keep_hidden(masks, place, keys, unseen, unseen_count);
  }
  Index count = 0;
  for (int32_t key = 0, next = 0; key < keys.count; ++key) {
    if (next < unseen_count && unseen[next] == key) {
      ++next;
    } else {
      seen[count++] = key;
    }
  }
  return {Places::of(seen, count), has_blind ? blind : nullptr, are_alike ? common : -1};
}

Status view_mask(Call& call, int input, Type type, int most_axes, Index keys, HeadView& view) {
  const Tensor& mask = call[input];
  if (!mask) return {};
  OCTAVO_TRY(call.expect(input, type));
  OCTAVO_TRY(call.expect_rank(input, 0, most_axes));
  if (mask.shape.from_end(0) == 1 && keys > 1) OCTAVO_TRY(call.broadcast_input(input, mask.shape.with_last(keys)));
  view = HeadView::of(mask);
  return {};
}

}  // namespace octavo
