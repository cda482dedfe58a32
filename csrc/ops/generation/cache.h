// One call of a decoder: some new tokens of each sequence, and the cache of keys and values that they are added to.
#pragma once

#include "ops/attention/head.h"

namespace octavo {

// The inputs of CachedAttention.
enum CacheInput : uint8_t {
  kNewQ,
  kNewK,
  kNewV,
  kPastKey,
  kPastValue,
  kLastPlaces,
  kTotalLength,
  kCosines,
  kSines,
  kPositions,
  kScoreBias,
  kSinks,
  kQueryGain,
  kKeyGain
};

// Where the rotary embedding finds each token's row of its tables.
enum class PositionRule : uint8_t {
  // At the token's place in the cache, or at `positions` if that is given. A first prompt reads only the first of
  // those, and counts on from it.
  kByCache,
  // At `positions`, which holds one start, or a row for each token. Without it, the tables have a row for each token.
  kAsGiven,
};

struct CacheSettings {
  explicit CacheSettings(Attributes& attributes);

  Index heads, kv_heads;
  Index window;  // How many tokens each one sees, or 0 for all.
  bool evicts;   // The cache has a fixed room, and drops tokens that have left the window.
  Type cache_type;
  PositionRule position_rule;
  bool interleaved;
  float query_epsilon, key_epsilon;
};

class CacheUpdate {
 public:
  CacheUpdate(Call& call, const CacheSettings& settings) : call_(call), settings_(settings) {}

  // Checks every input but the bias and the sinks, and makes the outputs. Unless this succeeds, nothing else is valid.
  Status bind();
  // Brings the cache up to date, and leaves the queries in `out`, normalized and rotated as the keys are.
  void append() const;

  // The tokens that a sequence has in the cache from before this call.
  [[nodiscard]] Index past(Index sequence) const { return earlier(sequence) - origin(sequence); }
  // Those that it has now, less any padding.
  [[nodiscard]] Index length(Index sequence) const { return total(sequence) - origin(sequence); }
  // The keys (0) or the values (1) of one head, from token `first` on.
  [[nodiscard]] TokenMatrix cached(int which, Index sequence, Index head, Index first) const;
  [[nodiscard]] float* query(Index sequence, Index token, Index head) const {
    return out_ + ((sequence * tokens + token) * settings_.heads + head) * depth;
  }

  Index batch = 0, tokens = 0, depth = 0;

 private:
  Status bind_new_tokens();
  Status bind_cache();
  Status bind_rotation();
  Status plan_eviction();
  [[nodiscard]] Index last_place(Index sequence) const { return call_[kLastPlaces].as<int32_t>()[sequence]; }
  // A sequence's tokens before this call and after it, including any that have been evicted.
  [[nodiscard]] Index earlier(Index sequence) const { return is_first_ ? 0 : last_place(sequence) + 1 - tokens; }
  [[nodiscard]] Index total(Index sequence) const {
    return min_of(last_place(sequence) + 1, earlier(sequence) + tokens);
  }
  // How many tokens the cache has dropped once `count` have been added to it.
  [[nodiscard]] Index evicted(Index count) const;
  // Which token of the sequence stands first in the cache while this call attends to it.
  [[nodiscard]] Index origin(Index sequence) const { return evicted(is_staged_ ? earlier(sequence) : total(sequence)); }
  [[nodiscard]] int64_t position(Index sequence, Index token) const;
  [[nodiscard]] char* slot(int which, Index sequence, Index head, Index token) const;
  void carry_over(int which, Index sequence, Index head) const;
  void unstage(int which, Index sequence, Index head) const;
  void append_token(Index sequence, Index token, float* scratch) const;
  // Returns where the result is: in `y`, or still in `x`.
  const float* transform(const float* x, Index heads, CacheInput gain, float epsilon, Index position, float* y) const;

  Call& call_;
  const CacheSettings& settings_;
  const float* new_[3] = {};
  Index new_strides_[3] = {};
  float* out_ = nullptr;
  void* outputs_[2] = {};
  // The keys and the values that this call attends to. They are the outputs, unless the call would evict keys that it
  // still needs. Then they are a larger cache in `stages_`, whose newest tokens `unstage` copies to the outputs.
  void* present_[2] = {};
  Lease stages_[2];
  Index past_room_ = 0, room_ = 0, pairs_ = 0;
  bool is_first_ = false, is_staged_ = false;
};

}  // namespace octavo
