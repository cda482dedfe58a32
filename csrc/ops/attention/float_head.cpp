// One head in floats. It walks the keys in chunks and keeps a running softmax. Only one small chunk of scores exists at
// a time, so memory is linear in the length.
#include "ops/attention/head.h"
#include "ops/core/node_epilogue.h"

namespace octavo {
namespace {

constexpr Index kQueryChunk = 384;  // The most queries that share one packing of the keys.
constexpr Index kScoreRows = 24;    // Their scores stay in L1 between the two products.

class FloatHead {
 public:
  FloatHead(Call& call, const Head& head, Index first, Index count, const Places& keys)
      : call_(call),
        head_(head),
        keys_(keys),
        first_(first),
        count_(count),
        depth_(head.q.depth),
        width_(head.v.depth),
        padded_width_(round_up(width_, kPanel)),
        gathers_terms_(!head.has_dense_terms(keys)),
        in_place_(head.reads_in_place && !keys.places),
        starts_filled_(in_place_ || head.sinks || head.causality.window) {}

  void run(float* partial = nullptr) {
    const Index most_keys = round_up(min_of(kKeyChunk, keys_.count), kPanel), scores = most_keys * kScoreRows;
    Lease scratch;
    const Index sizes[kArrays] = {in_place_ ? 0 : most_keys * depth_,
                                  in_place_ ? 0 : most_keys * padded_width_,
                                  scores,
                                  count_ * padded_width_,
                                  count_,
                                  count_,
                                  keys_.places ? most_keys * max_of(depth_, width_) : 0,
                                  gathers_terms_ ? scores : 0,
                                  gathers_terms_ ? scores / 4 : 0};
    if (!take_arrays(call_, scratch, sizes, arrays_)) return;
    const Index seen = keys_seen_before(count_);
    if (starts_filled_) fill_state();
    for (Index key = head_.causality.start(first_) / kKeyChunk * kKeyChunk; key < seen; key += kKeyChunk) {
      const Index keys = min_of(kKeyChunk, seen - key);
      in_place_ ? attend_in_place(key, keys) : attend(key, keys);
    }
    if (!partial) return head_.store(call_.kernels, first_, count_, arrays_[kContext], arrays_[kTotals]);
    for (Index row = 0; row < count_; ++row, partial += partial_width(width_)) {
      __builtin_memcpy(partial, arrays_[kContext] + row * padded_width_, padded_width_ * sizeof(float));
      partial[padded_width_] = arrays_[kTotals][row], partial[padded_width_ + 1] = arrays_[kGreatest][row];
    }
  }

 private:
  enum Array : uint8_t { kKeys, kValues, kScores, kContext, kGreatest, kTotals, kTokens, kBias, kMask, kArrays };

  // At least as many keys as any of the first `rows` queries can see, and at least one, so that every row gets a state.
  [[nodiscard]] Index keys_seen_before(Index rows) const {
    return min_of(keys_.count, max_of(1, head_.causality.limit(first_ + rows - 1) - keys_.start));
  }

  [[nodiscard]] TokenMatrix tokens_of(const TokenMatrix& all, const Places& some) const {
    if (some.places) return all.gathered(some, arrays_[kTokens]);
    return {all.at(some.start), all.token_stride, all.depth_stride, all.depth};
  }

  // The state before any key, for rows that may skip the first chunk or that have a sink.
  void fill_state() const {
    __builtin_memset(arrays_[kContext], 0, count_ * padded_width_ * sizeof(float));
    for (Index row = 0; row < count_; ++row) {
      arrays_[kGreatest][row] = head_.sinks ? head_.sinks[(first_ + row) * head_.sink_stride] : -__builtin_inff();
      arrays_[kTotals][row] = head_.sinks ? 1 : 0;
    }
  }

  // Each product prefetches for the next: the keys' for the values, and the values' for the next chunk of keys.
  void attend_in_place(Index key, Index keys) const {
    const Index stride = round_up(keys, kPanel), from = keys_[key];
    const StoredTokens k = head_.k.stored(from, keys), v = head_.v.stored(from, keys);
    const auto distance = [](const StoredTokens& a, const StoredTokens& b) {
      return static_cast<Index>(reinterpret_cast<uintptr_t>(b.data) - reinterpret_cast<uintptr_t>(a.data));
    };
    const Index to_next = from + keys < head_.keys.count ? distance(v, head_.k.stored(from + keys, 0)) : 0;
    for (Index row = 0; row < count_; row += kScoreRows) {
      const Index rows = min_of(kScoreRows, count_ - row);
      call_.kernels.score_few(
          {head_.q.at(first_ + row), head_.q.token_stride, rows, k, distance(k, v), arrays_[kScores], stride});
      take_softmax(row, rows, key, keys, stride);
      call_.kernels.weigh_few(
          {arrays_[kScores], stride, rows, v, to_next, arrays_[kContext] + row * padded_width_, padded_width_});
    }
  }

  void take_softmax(Index row, Index rows, Index key, Index keys, Index stride) const {
    SoftmaxChunk chunk = softmax_of(row, rows, key, keys, stride);
    if (head_.settings.cap != 0) {
      Epilogue capped = store_to(chunk.scores, stride, false);
      capped.steps[0] = capped.steps[1] = {StepKind::kAffine, chunk.scale, 0, {}, nullptr, 0};
      capped.steps[1].kind = StepKind::kTanh, capped.step_count = 2;
      call_.kernels.finish_row(chunk.scores, rows * stride, capped);
      chunk.scale = head_.settings.cap;
    }
    for (Index r = 0; head_.causality.window && r < rows; ++r) {
      const Index hidden = min_of(keys, head_.causality.start(first_ + row + r) - key);
      for (Index i = 0; i < hidden; ++i) chunk.scores[r * stride + i] = -__builtin_inff();
    }
    call_.kernels.softmax_chunk(chunk, rows);
  }

  void attend(Index key, Index keys) {
    const KernelTable& kernels = call_.kernels;
    const Index stride = round_up(keys, kPanel);
    const TokenMatrix k = tokens_of(head_.k, keys_.part(key, keys));
    kernels.pack_float({k.data, depth_, keys, k.depth_stride, k.token_stride}, arrays_[kKeys]);
    const TokenMatrix v = tokens_of(head_.v, keys_.part(key, keys));
    FloatProduct weighted{arrays_[kScores], stride, v.data, v.token_stride, kPanel, 0, nullptr};
    // Rows of v lie far apart and crowd a few cache sets, so they are copied unless each is read just once or twice.
    if (count_ > 8 || width_ != padded_width_ || v.depth_stride != 1) {
      kernels.pack_float({v.data, keys, width_, v.token_stride, v.depth_stride}, arrays_[kValues]);
      weighted = {arrays_[kScores], stride, arrays_[kValues], kPanel, keys * kPanel, 0, nullptr};
    }
    for (Index row = 0; row < count_; row += kScoreRows) {
      const Index rows = min_of(kScoreRows, count_ - row), seen = min_of(keys, keys_seen_before(row + rows) - key);
      if (seen <= 0 || head_.causality.start(first_ + row) >= key + keys) continue;
      const FloatProduct scores{.left = head_.q.at(first_ + row),
                                .left_stride = head_.q.token_stride,
                                .right = arrays_[kKeys],
                                .right_stride = kPanel,
                                .panel_stride = depth_ * kPanel,
                                .depth = depth_,
                                .results_in_cache = true};
      kernels.float_gemm(scores, store_to(arrays_[kScores], stride, false), rows, round_up(seen, kPanel));
      take_softmax(row, rows, key, seen, stride);
      weighted.depth = seen;
      kernels.float_gemm(weighted,
                         store_to(arrays_[kContext] + row * padded_width_, padded_width_, key > 0 || starts_filled_),
                         rows, padded_width_);
    }
  }

  // Keys with gaps between them have no common limit for each row, so causality goes into the bias.
  [[nodiscard]] ScoreTerms gather_terms(Index first, Index rows, const Places& keys) const {
    const Masks& masks = head_.masks;
    auto* mask = masks.mask ? reinterpret_cast<uint8_t*>(arrays_[kMask]) : nullptr;
    for (Index row = 0; row < rows; ++row) {
      const Index query = first + row, limit = head_.causality.limit(query);
      float* bias = arrays_[kBias] + row * keys.count;
      head_.gather_bias(query, keys, bias);
      for (Index i = keys.count - 1; keys_.places && i >= 0 && keys[i] >= limit; --i) bias[i] = -__builtin_inff();
      for (Index i = 0; mask && i < keys.count; ++i)
        mask[row * keys.count + i] = masks.mask[head_.queries[query] * masks.mask_stride + head_.keys[keys[i]]];
    }
    return {arrays_[kBias], mask, keys.count, keys.count};
  }

  [[nodiscard]] SoftmaxChunk softmax_of(Index row, Index rows, Index key, Index keys, Index stride) const {
    const Index query = first_ + row;
    const Settings& settings = head_.settings;
    const ScoreTerms terms =
        gathers_terms_ ? gather_terms(query, rows, keys_.part(key, keys)) : head_.dense_terms(query, keys_[key]);
    return {.scores = arrays_[kScores],
            .stride = stride,
            .keys = keys,
            .scale = settings.scale,
            .bias = terms.bias,
            .mask = terms.mask,
            .bias_stride = terms.bias_stride,
            .mask_stride = terms.mask_stride,
            .fill = settings.fill,
            .fills_where_true = settings.fills_where_true,
            .fills_first = settings.fills_first,
            .visible = head_.causality.limit(query) - keys_[key],
            .visible_growth = head_.causality.growth,
            .first = key == 0 && !starts_filled_,
            .greatest = arrays_[kGreatest] + row,
            .total = arrays_[kTotals] + row,
            .context = arrays_[kContext] + row * padded_width_,
            .context_stride = padded_width_};
  }

  Call& call_;
  const Head& head_;
  const Places keys_;
  const Index first_, count_, depth_, width_, padded_width_;
  const bool gathers_terms_, in_place_, starts_filled_;
  float* arrays_[kArrays] = {};
};

}  // namespace

void attend_in_floats(Call& call, const Head& head, Index first, Index count, const Places& keys) {
  for (Index done = 0; done < count; done += kQueryChunk)
    FloatHead(call, head, first + done, min_of(kQueryChunk, count - done), keys).run();
}

void attend_partly(Call& call, const Head& head, const Places& keys, float* partial) {
  FloatHead(call, head, 0, head.queries.count, keys).run(partial);
}

}  // namespace octavo
