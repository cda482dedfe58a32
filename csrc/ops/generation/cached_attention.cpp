// CachedAttention: a decoder's attention, which first adds its new keys and values to a cache.
//
// A few new tokens read the cache where it lies, in floats, once for all the heads that share it. A prompt is computed
// like any other attention, in floats or in integers.
#include "ops/generation/cache.h"

namespace octavo {
namespace {

// What all tasks of a call share.
struct Problem {
  const CacheUpdate& update;
  Settings settings;
  HeadView bias;
  const float* sinks;
  RelativeTerm no_term;
};

class CachedAttention {
 public:
  static constexpr const char* kName = "CachedAttention";
  static constexpr const char* kInputs[] = {
      "q",   "k",   "v",         "past_key", "past_value", "last_places", "total_length",
      "cos", "sin", "positions", "bias",     "sinks",      "q_gain",      "k_gain"};
  static constexpr Product kProduct = Product::kFloats;

  explicit CachedAttention(Attributes& attributes)
      : cache_(attributes),
        group_(cache_.heads / cache_.kv_heads),
        scale_(attributes.real("scale", 1)),
        cap_(attributes.real("cap", 0)),
        causal_(attributes.flag("causal")),
        integer_(attributes.flag("integer")) {
    if (scale_ <= 0 || cap_ < 0) attributes.report(fail("attribute 'scale' must be positive, and 'cap' not negative"));
    if (cache_.window && !causal_) attributes.report(fail("attribute 'window' needs 'causal'"));
  }

  Status run(Call& call) const {
    CacheUpdate update(call, cache_);
    OCTAVO_TRY(update.bind());
    OCTAVO_TRY(call.allow(kSinks, Type::kFloat, {cache_.heads}));
    if (call[kScoreBias]) OCTAVO_TRY(check_bias(call, update));
    update.append();
    if (update.batch == 0 || update.tokens == 0) return {};
    const Problem p{update,
                    {cap_ == 0 ? scale_ : scale_ / cap_, 0, false, false, true, false, cap_},
                    HeadView::of(call[kScoreBias]),
                    call[kSinks].as<float>(),
                    {}};
    update.tokens <= kFewQueries ? decode(call, p) : read_prompt(call, p);
    return {};
  }

 private:
  Status check_bias(const Call& call, const CacheUpdate& update) const {
    OCTAVO_TRY(call.expect(kScoreBias, Type::kFloat));
    const Shape& shape = call[kScoreBias].shape;
    Index keys = shape.from_end(0);
    for (Index sequence = 0; sequence < update.batch; ++sequence) keys = max_of(keys, update.length(sequence));
    const Shape wanted{update.batch, cache_.heads, update.tokens, keys};
    if (shape.rank == 4 && shape[3] == keys && broadcasts_to(shape, wanted)) return {};
    return fail("bias of shape ", shape, " does not cover the scores, of shape ", wanted);
  }

  // Over all of a sequence's keys, for its new tokens from `token` on.
  [[nodiscard]] Causality causality(const CacheUpdate& update, Index sequence, Index token) const {
    return causal_ ? Causality{update.past(sequence) + token + 1, 1, cache_.window}
                   : Causality{update.length(sequence), 0};
  }

  // The queries of one head, over some keys.
  [[nodiscard]] Head head_of(const Problem& p, Index sequence, Index head, Places tokens, Places keys) const {
    const Index depth = p.update.depth, stride = cache_.heads * depth;
    float* queries = p.update.query(sequence, tokens.start, head);
    Causality seen = causality(p.update, sequence, tokens.start);
    seen.first -= keys.start;
    return {.settings = p.settings,
            .q = {queries, stride, 1, depth},
            .k = p.update.cached(0, sequence, head / group_, keys.start),
            .v = p.update.cached(1, sequence, head / group_, keys.start),
            .out = queries,
            .out_stride = stride,
            .queries = tokens,
            .keys = keys,
            .causality = seen,
            .masks = Masks::of(p.bias, {}, sequence, head, false),
            .by_query = p.no_term,
            .by_key = p.no_term,
            .sinks = p.sinks ? p.sinks + head : nullptr};
  }

  // The keys that some of these tokens see, from a multiple of `alignment` on.
  [[nodiscard]] Places keys_of(const CacheUpdate& update, Index sequence, Places tokens, Index alignment) const {
    const Causality seen = causality(update, sequence, tokens.start);
    const Index end = min_of(update.length(sequence), seen.limit(tokens.count - 1));
    const Index start = min_of(end, seen.start(0) / alignment * alignment);
    return {start, end - start};
  }

  // A group is the heads that share keys, for one new token. This describes group `index` as one head with a query for
  // each of them.
  [[nodiscard]] Head group_of(const Problem& p, Index index) const {
    const Index token = index % p.update.tokens, shared = index / p.update.tokens, sequence = shared / cache_.kv_heads;
    const Index first_head = shared % cache_.kv_heads * group_;
    Head head = head_of(p, sequence, first_head, {token, 1}, keys_of(p.update, sequence, {token, 1}, 1));
    head.q.token_stride = head.out_stride = p.update.depth;
    head.queries = {0, group_};
    head.causality = {head.keys.count, 0};
    head.masks = {p.bias.at<float>(sequence, first_head, token), nullptr, p.bias.strides[kHead], 0, false};
    head.reads_in_place = true, head.sink_stride = 1;
    return head;
  }

  // Each chunk of keys is computed by itself, so threads can share a long context, and no result depends on how.
  void decode(Call& call, const Problem& p) const {
    const Index groups = p.update.batch * cache_.kv_heads * p.update.tokens, width = partial_width(p.update.depth);
    Index longest = 1;
    for (Index sequence = 0; sequence < p.update.batch; ++sequence)
      longest = max_of(longest, p.update.length(sequence));
    if (cache_.window) longest = min_of(longest, cache_.window);
    const Index chunks = ceil_div(longest, kKeyChunk), each = group_ * width;
    Lease memory;
    auto* partials = memory.take<float>(call, checked_product({groups, chunks, each}));
    if (!partials) return;
    __builtin_memset(partials, 0, groups * chunks * each * sizeof(float));
    const Index grain = rows_per_task(2 * ceil_div(longest, chunks) * p.update.depth);
    call.for_rows(groups * chunks, grain, [&](Index first, Index count) {
      for (Index i = first; i < first + count; ++i) {
        Head head = group_of(p, i / chunks);
        const Index key = i % chunks * kKeyChunk;
        if (key > 0) head.sinks = nullptr;
        if (key < head.keys.count)
          attend_partly(call, head, {key, min_of(kKeyChunk, head.keys.count - key)}, partials + i * each);
      }
    });
    call.for_rows(groups, rows_per_task(chunks * each), [&](Index first, Index count) {
      for (Index i = first; i < first + count; ++i) join_chunks(call, group_of(p, i), partials + i * chunks * each);
    });
  }

  // Joining the chunks is itself an attention, with one key for each chunk. That key's score is the chunk's greatest
  // score, and its value is the chunk's weighted values together with their total.
  void join_chunks(Call& call, const Head& head, const float* partials) const {
    const Index chunks = ceil_div(head.keys.count, kKeyChunk), width = partial_width(head.v.depth);
    const Index total = width - kPanel;
    Lease memory;
    float* arrays[2];
    if (!take_arrays(call, memory, {chunks, width}, arrays)) return;
    float *scores = arrays[0], *joined = arrays[1];
    for (Index row = 0; row < group_; ++row, partials += width) {
      for (Index i = 0; i < chunks; ++i) scores[i] = partials[i * group_ * width + total + 1];
      float state[2];
      SoftmaxChunk softmax{};
      softmax.scores = scores, softmax.keys = softmax.visible = chunks, softmax.scale = 1, softmax.first = true;
      softmax.greatest = state, softmax.total = state + 1;
      call.kernels.softmax_chunk(softmax, 1);
      __builtin_memset(joined, 0, width * sizeof(float));
      call.kernels.weigh_few({scores, 0, 1, {partials, group_ * width, chunks, width, false}, 0, joined, 0});
      head.store(call.kernels, row, 1, joined, joined + total);
    }
  }

  // A task rounds its keys once for all of its heads, so work is cut only as far as the threads need.
  void read_prompt(Call& call, const Problem& p) const {
    const Index threads = call.host.threads(), groups = p.update.batch * cache_.kv_heads, tokens = p.update.tokens;
    const Index wanted = threads > 1 ? ceil_div(4 * threads, groups) : 1;
    const Index most = round_up(ceil_div(tokens, wanted), kWordQueries), parts = ceil_div(tokens, most);
    const Index heads = groups * parts < 2 * (threads - 1) ? 1 : group_, sets = p.update.batch * cache_.heads / heads;
    call.for_tasks(sets * parts, [&](Index task) {
      // Later tokens see more keys and take longer. The parts of the same heads are consecutive tasks, so that each
      // thread's share has light and heavy ones alike.
      const Index head = task / parts * heads, token = (parts - 1 - task % parts) * most;
      read_part(call, p, head / cache_.heads, {head % cache_.heads, heads}, {token, min_of(most, tokens - token)});
    });
  }

  void read_part(Call& call, const Problem& p, Index sequence, Places heads, Places tokens) const {
    const Places keys = keys_of(p.update, sequence, tokens, kKeyChunk), all{0, keys.count};
    Head head = head_of(p, sequence, heads.start, tokens, keys);
    Lease wide;
    if (head.k.halves && !widen_cache(call, wide, head)) return;
    const auto for_heads = [&](const auto& attend) {
      for (Index i = 0; i < heads.count; ++i) {
        const Head own = head_of(p, sequence, heads[i], tokens, keys);
        head.q = own.q, head.out = own.out, head.masks = own.masks, head.sinks = own.sinks;
        attend();
      }
    };
    if (keys.count == 0) {
      return for_heads([&] {
        for (Index i = 0; i < tokens.count; ++i)
          __builtin_memset(head.out + i * head.out_stride, 0, p.update.depth * sizeof(float));
      });
    }
    // Only floats can tell whether a bias hides all of a window.
    if (!integer_ || (cache_.window && head.masks.bias))
      return for_heads([&] { attend_in_floats(call, head, 0, tokens.count, all); });
    if (head.masks.bias) return for_heads([&] { attend_with_bias(call, head); });
    WordHead words(call, head, all, tokens.start);
    for_heads([&] { words.restart(), words.attend(0, tokens.count); });
  }

  [[nodiscard]] static bool widen_cache(Call& call, Lease& memory, Head& head) {
    const Index size = head.keys.count * head.k.depth;
    auto* wide = memory.take<float>(call, 2 * size);
    if (!wide) return false;
    for (TokenMatrix* tokens : {&head.k, &head.v}) {
      call.kernels.from_float16(tokens->halves, size, wide);
      tokens->data = wide, tokens->halves = nullptr, wide += size;
    }
    return true;
  }

  // All keys are kept, whatever these queries see of them, so that no result depends on how the queries were cut.
  static void attend_with_bias(Call& call, const Head& head) {
    Lease memory;
    auto* scratch = memory.take<int32_t>(call, sight_scratch(head.queries.count, head.keys.count));
    if (!scratch) return;
    Sight sight = find_sight(head.masks, head.queries, head.keys, head.causality, scratch);
    sight.keys = {0, head.keys.count};
    attend_to_visible_keys(call, head, sight, sight.blind, -1, true);
  }

  CacheSettings cache_;
  Index group_;
  float scale_, cap_;
  bool causal_, integer_;
};

}  // namespace

extern constinit const OperatorDefinition kCachedAttention = define_operator<CachedAttention>();

}  // namespace octavo
