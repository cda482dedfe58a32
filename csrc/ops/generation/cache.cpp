#include "ops/generation/cache.h"

namespace octavo {

CacheSettings::CacheSettings(Attributes& attributes)
    : heads(attributes.integer("heads", 1, kMaxWindow)),
      kv_heads(attributes.integer("kv_heads", 1, heads)),
      window(attributes.integer("window", 0, kMaxSize, 0)),
      evicts(attributes.flag("evicts")),
      cache_type(attributes.flag("float16_cache") ? Type::kHalf : Type::kFloat),
      position_rule(static_cast<PositionRule>(attributes.flag("positions_as_given"))),
      interleaved(attributes.flag("interleaved")),
      query_epsilon(attributes.real("q_epsilon", 0)),
      key_epsilon(attributes.real("k_epsilon", 0)) {
  if (heads % kv_heads != 0) attributes.report(fail("attribute 'heads' must be a multiple of 'kv_heads'"));
  if (evicts && !window) attributes.report(fail("attribute 'evicts' needs 'window'"));
}

Status CacheUpdate::bind() {
  OCTAVO_TRY(bind_new_tokens());
  OCTAVO_TRY(bind_cache());
  if (call_[kCosines] || call_[kSines]) OCTAVO_TRY(bind_rotation());
  for (const CacheInput gain : {kQueryGain, kKeyGain}) OCTAVO_TRY(call_.allow(gain, Type::kFloat, {depth}));
  OCTAVO_TRY(call_.output(0, Type::kFloat, {batch, tokens, settings_.heads * depth}, out_));
  for (const int which : {0, 1}) {
    OCTAVO_TRY(call_.host.make_update(1 + which, kPastKey + which, settings_.cache_type,
                                      {batch, settings_.kv_heads, room_, depth}, &outputs_[which]));
    present_[which] = outputs_[which];
  }
  return settings_.evicts ? plan_eviction() : Status{};
}

// A full cache drops all the tokens outside the window at once, so that it seldom has to move the others.
Index CacheUpdate::evicted(Index count) const {
  return settings_.evicts && count > past_room_ ? round_up(count - past_room_, past_room_ - settings_.window + 1) : 0;
}

Status CacheUpdate::plan_eviction() {
  for (Index sequence = 0; sequence < batch; ++sequence) {
    const Index first_seen = max_of(0, earlier(sequence) + 1 - settings_.window), first_kept = evicted(total(sequence));
    is_staged_ |= first_kept > first_seen || earlier(sequence) + tokens - first_kept > past_room_;
  }
  if (!is_staged_) return {};
  room_ = past_room_ + tokens;
  const Index bytes = checked_product({batch, settings_.kv_heads, room_, depth, size_of(settings_.cache_type)});
  for (const int which : {0, 1}) {
    present_[which] = stages_[which].take<char>(call_, bytes);
    if (!present_[which]) return fail("there is no memory for a cache of ", room_, " tokens");
  }
  return {};
}

Status CacheUpdate::bind_new_tokens() {
  OCTAVO_TRY(call_.expect(kNewQ, Type::kFloat));
  OCTAVO_TRY(call_.expect_rank(kNewQ, 3, 3));
  const Shape& shape = call_[kNewQ].shape;
  const bool is_packed = !call_[kNewK] && !call_[kNewV];
  const Index heads = settings_.heads + (is_packed ? 2 * settings_.kv_heads : 0);
  batch = shape[0], tokens = shape[1], depth = shape[2] / heads;
  if (depth == 0 || shape[2] % heads != 0) return fail("q of shape ", shape, " does not divide into ", heads, " heads");
  new_[0] = call_[kNewQ].as<float>(), new_strides_[0] = shape[2];
  const Index width = settings_.kv_heads * depth;
  for (const int input : {kNewK, kNewV}) {
    if (!is_packed) OCTAVO_TRY(call_.expect(input, Type::kFloat, shape.with_last(width)));
    const Index offset = shape.size() > 0 ? settings_.heads * depth + (input - kNewK) * width : 0;
    new_[input] = is_packed ? new_[0] + offset : call_[input].as<float>();
    new_strides_[input] = is_packed ? shape[2] : width;
  }
  return {};
}

Status CacheUpdate::bind_cache() {
  if (call_[kPastKey] || call_[kPastValue]) {
    past_room_ = call_[kPastKey].shape.from_end(1);
    for (const int input : {kPastKey, kPastValue})
      OCTAVO_TRY(call_.expect(input, settings_.cache_type, {batch, settings_.kv_heads, past_room_, depth}));
  }
  OCTAVO_TRY(call_.expect_one(kTotalLength, Type::kInt32));
  OCTAVO_TRY(call_.expect(kLastPlaces, Type::kInt32));
  if (call_[kLastPlaces].shape.size() != batch)
    return fail("last_places must have one value for each of ", batch, " sequences, not shape ",
                call_[kLastPlaces].shape);
  const Index total = *call_[kTotalLength].as<int32_t>();
  if (settings_.evicts && (past_room_ < settings_.window || call_[kScoreBias]))
    return fail("a cache of ", past_room_, " that evicts must hold the window of ", settings_.window,
                ", and takes no bias");
  if (total < tokens || total > (settings_.evicts ? kMaxSize : min_of(kMaxSize, past_room_ + tokens))) {
    return fail("a total length of ", total, " does not fit ", tokens, " new tokens and a cache of ", past_room_);
  }
  is_first_ = total == tokens, room_ = settings_.evicts ? past_room_ : max_of(total, past_room_);
  for (Index sequence = 0; sequence < batch; ++sequence) {
    const int64_t length = int64_t{last_place(sequence)} + 1;
    // In a first prompt, a sequence may be nothing but padding.
    if (length < (is_first_ ? 0 : tokens) || length > max_of(total, room_)) {
      return fail("sequence ", sequence, " has a length of ", length, ", which does not fit ", tokens,
                  " new tokens and a cache of ", room_);
    }
  }
  return {};
}

Status CacheUpdate::bind_rotation() {
  const Tensor &table = call_[kCosines], &positions = call_[kPositions];
  const bool as_given = settings_.position_rule == PositionRule::kAsGiven;
  pairs_ = table.shape.from_end(0);
  const Shape shape = as_given && !positions ? Shape{batch, tokens, pairs_} : Shape{table.shape.from_end(1), pairs_};
  for (const int input : {kCosines, kSines}) OCTAVO_TRY(call_.expect(input, Type::kFloat, shape));
  if (2 * pairs_ > depth) return fail("the rotary table of shape ", shape, " is too wide for heads of ", depth);
  if (positions) {
    OCTAVO_TRY(call_.expect(kPositions, Type::kInt64));
    const Shape& given = positions.shape;
    const bool is_start = as_given && given.rank < 2 && given.size() == 1;
    if (!is_start && (given.rank != 2 || (given[0] != batch && given[0] != 1) || given[1] < tokens))
      return fail("positions must have shape ", Shape{batch, tokens}, ", not ", given);
  }
  for (Index i = 0; i < batch * tokens; ++i) {
    // Token 0 comes first, so a huge start is refused before a token's number is added to it.
    if (const int64_t row = position(i / tokens, i % tokens); row < 0 || row >= shape.rows())
      return fail("position ", row, " is beyond the rotary table, which has ", shape.rows(), " rows");
  }
  return {};
}

int64_t CacheUpdate::position(Index sequence, Index token) const {
  const Tensor& positions = call_[kPositions];
  const bool as_given = settings_.position_rule == PositionRule::kAsGiven;
  if (!positions) return (as_given ? sequence * tokens : earlier(sequence)) + token;
  if (as_given ? positions.shape.rank < 2 : is_first_) return positions.as<int64_t>()[0] + token;
  return positions.as<int64_t>()[(positions.shape[0] == 1 ? 0 : sequence * positions.shape[1]) + token];
}

char* CacheUpdate::slot(int which, Index sequence, Index head, Index token) const {
  const Index offset = ((sequence * settings_.kv_heads + head) * room_ + token) * depth;
  return static_cast<char*>(present_[which]) + offset * size_of(settings_.cache_type);
}

TokenMatrix CacheUpdate::cached(int which, Index sequence, Index head, Index first) const {
  const void* data = slot(which, sequence, head, first);
  if (settings_.cache_type == Type::kHalf) return {nullptr, depth, 1, depth, static_cast<const uint16_t*>(data)};
  return {static_cast<const float*>(data), depth, 1, depth};
}

void CacheUpdate::append() const {
  const Index heads = settings_.kv_heads;
  const auto for_heads = [&](const auto& copy) {
    call_.for_rows(batch * heads, rows_per_task(room_ * depth), [&](Index first, Index count) {
      for (Index i = first; i < first + count; ++i) copy(i / heads, i % heads);
    });
  };
  bool moves = false;
  for (Index sequence = 0; sequence < batch; ++sequence) moves |= origin(sequence) > evicted(earlier(sequence));
  for (const int which : {0, 1}) {
    if (room_ > 0 && (moves || present_[which] != call_[kPastKey + which].data))
      for_heads([&](Index sequence, Index head) { carry_over(which, sequence, head); });
  }
  call_.for_rows(batch * tokens, rows_per_task((settings_.heads + 2 * heads) * depth), [&](Index first, Index count) {
    Lease memory;
    auto* scratch = memory.take<float>(call_, heads * depth);
    for (Index i = first; scratch && i < first + count; ++i) append_token(i / tokens, i % tokens, scratch);
  });
  if (!is_staged_) return;
  for (const int which : {0, 1}) for_heads([&](Index sequence, Index head) { unstage(which, sequence, head); });
}

void CacheUpdate::carry_over(int which, Index sequence, Index head) const {
  const Index token_bytes = depth * size_of(settings_.cache_type), end = past(sequence) + tokens;
  if (past(sequence) > 0) {
    const Index dropped = origin(sequence) - evicted(earlier(sequence));
    const Index from = ((sequence * settings_.kv_heads + head) * past_room_ + dropped) * token_bytes;
    __builtin_memmove(slot(which, sequence, head, 0), call_[kPastKey + which].as<char>() + from,
                      past(sequence) * token_bytes);
  }
  __builtin_memset(slot(which, sequence, head, end), 0, (room_ - end) * token_bytes);
}

void CacheUpdate::unstage(int which, Index sequence, Index head) const {
  const Index token_bytes = depth * size_of(settings_.cache_type), kept = total(sequence) - evicted(total(sequence));
  char* to = static_cast<char*>(outputs_[which]) + (sequence * settings_.kv_heads + head) * past_room_ * token_bytes;
  __builtin_memcpy(to, slot(which, sequence, head, length(sequence) - kept), kept * token_bytes);
  __builtin_memset(to + kept * token_bytes, 0, (past_room_ - kept) * token_bytes);
}

void CacheUpdate::append_token(Index sequence, Index token, float* scratch) const {
  const auto given = [&](int input) { return new_[input] + (sequence * tokens + token) * new_strides_[input]; };
  const auto row = static_cast<Index>(pairs_ ? position(sequence, token) : 0);
  float* out = query(sequence, token, 0);
  if (const float* q = transform(given(kNewQ), settings_.heads, kQueryGain, settings_.query_epsilon, row, out);
      q != out)
    __builtin_memcpy(out, q, settings_.heads * depth * sizeof(float));
  const float* sources[] = {transform(given(kNewK), settings_.kv_heads, kKeyGain, settings_.key_epsilon, row, scratch),
                            given(kNewV)};
  for (const int which : {0, 1}) {
    for (Index head = 0; head < settings_.kv_heads; ++head) {
      void* to = slot(which, sequence, head, past(sequence) + token);
      if (settings_.cache_type == Type::kHalf) {
        call_.kernels.to_float16(sources[which] + head * depth, depth, static_cast<uint16_t*>(to));
      } else {
        __builtin_memcpy(to, sources[which] + head * depth, depth * sizeof(float));
      }
    }
  }
}

const float* CacheUpdate::transform(const float* x, Index heads, CacheInput gain, float epsilon, Index position,
                                    float* y) const {
  if (call_[gain]) {
    call_.kernels.norm_rows({.x = x,
                             .residual = nullptr,
                             .gain = call_[gain].as<float>(),
                             .bias = nullptr,
                             .sum = nullptr,
                             .y = y,
                             .width = depth,
                             .centered = false,
                             .divisor = static_cast<float>(depth),
                             .inner_epsilon = epsilon,
                             .outer_epsilon = 0},
                            heads);
    x = y;
  }
  if (pairs_ == 0) return x;
  const Index row = position * pairs_;
  call_.kernels.rotate_rows(
      {call_[kCosines].as<float>() + row, call_[kSines].as<float>() + row, 0, pairs_, 0, settings_.interleaved}, x,
      heads, depth, y);
  return y;
}

}  // namespace octavo
