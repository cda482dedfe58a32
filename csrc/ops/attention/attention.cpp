// Attention: softmax(scale * q k' + masks) v, on tensors that are read in place. This file checks the inputs and cuts
// the work into tasks, each of which computes some queries of one head, in floats or in integers.
#include "ops/attention/head.h"

namespace octavo {
namespace {

enum class Causal : uint8_t { kNo, kFromFirstKey, kFromLastKey };

struct Problem {
  HeadView q, k, v, bias, mask, out;
  Index batch, heads, queries, keys;  // Before any packing.
  Index group;                        // Query heads for each head of k and v.
  Causality causality;
  Packing kept, read;
  RelativeTerm by_query, by_key;

  [[nodiscard]] const Packing& query_packing() const { return read ? read : kept; }
  [[nodiscard]] Places queries_of(Index sequence) const {
    return kept ? query_packing().places(sequence) : Places{0, queries};
  }
  [[nodiscard]] Places keys_of(Index sequence) const { return kept ? kept.places(sequence) : Places{0, keys}; }
  [[nodiscard]] Index mask_heads() const { return bias.strides[kHead] || mask.strides[kHead] ? heads : 1; }
};

class Attention {
 public:
  static constexpr const char* kName = "Attention";
  static constexpr const char* kInputs[] = {"q",    "k",           "v",           "bias",      "mask",     "kept",
                                            "read", "query_table", "query_index", "key_table", "key_index"};
  static constexpr Product kProduct = Product::kFloats;
  enum Input : uint8_t { kQ, kK, kV, kBias, kMask, kKept, kRead, kQueryTable, kQueryIndex, kKeyTable };

  explicit Attention(Attributes& attributes)
      : q_(attributes, "q_axes"),
        k_(attributes, "k_axes"),
        v_(attributes, "v_axes"),
        rank_(static_cast<int>(attributes.integer("rank", 2, kHeadAxes, kHeadAxes))),
        tokens_first_(attributes.flag("tokens_first")),
        group_(attributes.integer("group", 1, kMaxSize, 1)),
        causal_(static_cast<Causal>(attributes.integer("causal", 0, 2, 0))),
        settings_{attributes.real("scale", 1),           attributes.real("fill", -__builtin_inff()),
                  attributes.flag("fills_where_true"),   attributes.flag("fills_first"),
                  attributes.flag("zeroes_masked_rows"), attributes.flag("zeroes_nan_rows")},
        skips_hidden_(attributes.flag("skips_hidden")),
        integer_(attributes.flag("integer")),
        reads_in_place_(attributes.flag("reads_in_place")),
        query_term_scale_(attributes.real("query_term_scale", 1)),
        key_term_scale_(attributes.real("key_term_scale", 1)) {
    if (tokens_first_ && rank_ < 3) attributes.report(fail("attribute 'tokens_first' needs a 'rank' of 3 or 4"));
    if (integer_ && !skips_hidden_) attributes.report(fail("attribute 'integer' needs 'skips_hidden'"));
    if (skips_hidden_ && settings_.fill > kHidingBias)
      attributes.report(fail("attribute 'skips_hidden' needs a 'fill' that hides a key"));
  }

  Status run(Call& call) const {
    Problem p{};
    OCTAVO_TRY(q_.apply(call, kQ, p.q));
    OCTAVO_TRY(k_.apply(call, kK, p.k));
    OCTAVO_TRY(v_.apply(call, kV, p.v));
    if (call[kKept] || call[kRead]) OCTAVO_TRY(read_packing(call, p));
    OCTAVO_TRY(view_mask(call, kBias, Type::kFloat, rank_, p.v.sizes[kToken], p.bias));
    OCTAVO_TRY(view_mask(call, kMask, Type::kBool, rank_, p.v.sizes[kToken], p.mask));
    OCTAVO_TRY(find_sizes(call, p));
    OCTAVO_TRY(bind_relative_terms(call, p));
    OCTAVO_TRY(make_output(call, p));
    if (p.batch == 0 || p.heads == 0 || p.queries == 0 || p.v.sizes[kDepth] == 0) return {};

    const Index first_limit = causal_ == Causal::kFromFirstKey ? 1 : 1 + p.keys - p.queries;
    p.causality = causal_ == Causal::kNo ? Causality{p.keys, 0} : Causality{first_limit, 1};
    if (p.queries == 1 && p.group > 1 && !p.kept && !p.by_query && !p.by_key) treat_group_as_queries(p);
    Lease memory;
    const Sight* sights = skips_hidden_ ? find_sights(call, p, memory) : nullptr;
    if (sights || !skips_hidden_) run_tasks(call, p, sights);
    return {};
  }

 private:
  // Afterwards the views have the sizes from before the packing, and no stride for the batch.
  Status read_packing(Call& call, Problem& p) const {
    OCTAVO_TRY(p.kept.read(call, kKept));
    if (call[kRead]) {
      OCTAVO_TRY(call.expect(kRead, Type::kBool, call[kKept].shape));
      OCTAVO_TRY(p.read.read(call, kRead));
      if (causal_ != Causal::kNo) return fail("causal attention cannot leave out queries whose keys it keeps");
    }
    for (HeadView* view : {&p.q, &p.k, &p.v}) {
      const Index total = (view == &p.q ? p.query_packing() : p.kept).total();
      if (view->sizes[kBatch] != 1 || view->sizes[kToken] != total)
        return fail("q, k and v must each be one sequence of the tokens that are kept");
      view->sizes[kBatch] = p.kept.batch, view->sizes[kToken] = p.kept.length;
    }
    return {};
  }

  Status find_sizes(const Call& call, Problem& p) const {
    const auto scores_of = [](const HeadView& view, Index heads, Index queries, Index keys) {
      return Shape{view.sizes[kBatch], view.sizes[kHead] * heads, queries, keys};
    };
    Shape all = scores_of(p.q, 1, p.q.sizes[kToken], 1);
    bool fits =
        broadcast(all, scores_of(p.k, group_, 1, p.k.sizes[kToken]), all) && p.q.sizes[kDepth] == p.k.sizes[kDepth];
    for (const HeadView* mask : {&p.bias, &p.mask}) {
      fits = fits && broadcast(all, scores_of(*mask, 1, mask->sizes[kToken], mask->sizes[kDepth]), all);
    }
    fits = fits && all[3] == p.v.sizes[kToken] && broadcast(all, scores_of(p.v, group_, 1, 1), all);
    fits = fits && (!p.kept || (all[0] == p.kept.batch && all[2] == p.kept.length));
    if (!fits || all.span(0, kHeadAxes - rank_) != 1) {
      return fail("the shapes of q ", call[kQ].shape, ", k ", call[kK].shape, ", v ", call[kV].shape, ", bias ",
                  call[kBias].shape, " and mask ", call[kMask].shape, " do not fit together");
    }
    const auto dense = [](const HeadView& view, HeadAxis axis) {
      return view.strides[axis] == 1 || view.sizes[axis] <= 1;
    };
    const bool empty = all.size() == 0 || call[kQ].shape.size() == 0 || p.v.sizes[kDepth] == 0;
    if (!empty && (!dense(p.q, kDepth) || !(dense(p.k, kDepth) || p.k.strides[kToken] == 1) ||
                   !(dense(p.v, kDepth) || p.v.strides[kToken] == 1))) {
      return fail("the last axis of q must be its depth, and that of k and v their depth or their tokens");
    }
    // Packing takes whichever stride is 1 for the dense one, and along an axis of size 1 any stride is right.
    for (HeadView* view : {&p.k, &p.v}) {
      if (view->sizes[kDepth] == 1) view->strides[kDepth] = 1;
    }
    p.batch = all[0], p.heads = all[1], p.queries = all[2], p.keys = all[3];
    p.group = group_;
    return {};
  }

  Status bind_relative_terms(Call& call, Problem& p) const {
    const Index depth = p.q.sizes[kDepth];
    OCTAVO_TRY(p.by_query.bind(call, kQueryTable, p.heads, depth, p.queries, p.keys, query_term_scale_));
    OCTAVO_TRY(p.by_key.bind(call, kKeyTable, p.heads, depth, p.keys, p.queries, key_term_scale_));
    if (p.by_key && p.k.strides[kDepth] != 1) return fail("with a key_table, the last axis of k must be its depth");
    return {};
  }

  Status make_output(Call& call, Problem& p) const {
    const Index width = p.v.sizes[kDepth], batch = p.kept ? 1 : p.batch;
    const Index tokens = p.kept ? p.query_packing().total() : p.queries;
    const Shape full = tokens_first_ ? Shape{batch, tokens, p.heads, width} : Shape{batch, p.heads, tokens, width};
    Shape shape;
    for (int axis = kHeadAxes - rank_; axis < kHeadAxes; ++axis) shape.dims[shape.rank++] = full[axis];
    float* out = nullptr;
    OCTAVO_TRY(call.output(0, Type::kFloat, shape, out));
    p.out = HeadView::of({Type::kFloat, full, out});
    if (tokens_first_) {
      p.out.adopt(kHead, full, 2);
      p.out.adopt(kToken, full, 1);
    }
    return {};
  }

  // When decoding, the heads that share keys become the rows of one product, so the cache is read once for them all.
  static void treat_group_as_queries(Problem& p) {
    for (HeadView* view : {&p.q, &p.bias, &p.mask, &p.out}) {
      view->strides[kToken] = view->strides[kHead];
      view->strides[kHead] *= p.group;
    }
    p.heads /= p.group;
    p.queries = p.group;
    p.group = 1;
    p.causality.growth = 0;
  }

  // One for each sequence, or for each of its heads if their masks differ. Null if there is no memory.
  const Sight* find_sights(Call& call, const Problem& p, Lease& memory) const {
    const Index heads = p.mask_heads(), count = p.batch * heads, each = sight_scratch(p.queries, p.keys);
    auto* sights = reinterpret_cast<Sight*>(
        memory.take<char>(call, checked_product({count, Index{sizeof(Sight)} + each * Index{sizeof(int32_t)}})));
    if (!sights) return nullptr;
    auto* scratch = reinterpret_cast<int32_t*>(sights + count);
    const bool has_rows = p.bias.strides[kToken] || p.mask.strides[kToken];
    call.for_ranges(count, rows_per_task(p.keys * (has_rows ? p.queries : 8)), [&](Index first, Index length) {
      for (Index i = first; i < first + length; ++i) {
        const Masks masks = Masks::of(p.bias, p.mask, i / heads, i % heads, settings_.fills_where_true);
        sights[i] = find_sight(masks, p.queries_of(i / heads), p.keys_of(i / heads), p.causality, scratch + i * each);
      }
    });
    return sights;
  }

  // Each task packs or rounds the keys again. So a head is cut only to even out the threads' work, and into small
  // parts only for threads that would have none.
  [[nodiscard]] Index queries_for_a_task(const Problem& p, Index threads) const {
    constexpr Index kLong = 384, kShortest = 48;
    const auto tasks = [&](Index queries) { return p.batch * p.heads * ceil_div(p.queries, queries); };
    Index queries = integer_ ? kLong * 16 : kLong;
    while (threads > 1 && queries >= kLong && tasks(queries) < 8 * threads) queries /= 2;
    while (queries > kShortest && tasks(queries) < threads) queries /= 2;
    // A few queries, as of the heads that share one of keys, are cut only if each has much to do.
    constexpr Index kQueryWork = Index{1} << 19;
    const bool are_heavy = p.queries <= kShortest && p.keys * (p.q.sizes[kDepth] + p.v.sizes[kDepth]) >= kQueryWork;
    while (are_heavy && queries > 1 && tasks(queries) < threads) queries = ceil_div(min_of(queries, p.queries), 2);
    return queries;
  }

  void run_tasks(Call& call, const Problem& p, const Sight* sights) const {
    const Index most = queries_for_a_task(p, call.host.threads()), parts = ceil_div(p.queries, most);
    const Index queries = p.kept ? p.query_packing().total() / p.batch : p.queries;
    const Index keys = p.kept ? p.kept.total() / p.batch : p.keys;
    constexpr Index kTaskWork = Index{1} << 19;
    const Index grain = items_per_task(
        kTaskWork, {max_of(min_of(queries, most), 8), keys + kPanel, p.q.sizes[kDepth] + p.v.sizes[kDepth]});
    call.for_rows(p.batch * p.heads * parts, grain, [&](Index first, Index count) {
      for (Index i = first; i < first + count; ++i) {
        // Heads come before sequences, so that each thread's share has long and short sequences alike.
        const Index sequence = p.kept ? i / parts % p.batch : i / parts / p.heads;
        const Index head = p.kept ? i / parts / p.batch : i / parts % p.heads;
        const Sight* sight = sights ? sights + sequence * p.mask_heads() + head % p.mask_heads() : nullptr;
        run_head(call, p, sequence, head, i % parts * most, most, sight);
      }
    });
  }

  void run_head(Call& call, const Problem& p, Index sequence, Index index, Index first, Index most,
                const Sight* sight) const {
    const Places all_queries = p.queries_of(sequence), keys = p.keys_of(sequence);
    const Index count = min_of(most, all_queries.count - first);
    if (count <= 0) return;
    const Index query = first + (p.kept ? p.query_packing().start(sequence) : 0);
    const Index key = p.kept ? p.kept.start(sequence) : 0;
    const auto tokens = [&](const HeadView& view, Index own_head, Index token) {
      return TokenMatrix{view.at<float>(sequence, own_head, token), view.strides[kToken], view.strides[kDepth],
                         view.sizes[kDepth]};
    };
    Head head{.settings = settings_,
              .q = tokens(p.q, index, query),
              .k = tokens(p.k, index / p.group, key),
              .v = tokens(p.v, index / p.group, key),
              .out = const_cast<float*>(p.out.at<float>(sequence, index, query)),
              .out_stride = p.out.strides[kToken],
              .queries = all_queries.part(first, count),
              .keys = keys,
              .causality = {p.causality.limit(first), p.causality.growth},
              .masks = Masks::of(p.bias, p.mask, sequence, index, settings_.fills_where_true),
              .by_query = p.by_query,
              .by_key = p.by_key};
    head.reads_in_place =
        reads_in_place_ && all_queries.count <= kFewQueries && head.k.depth_stride == 1 && head.v.depth_stride == 1;
    Lease memory;
    if (p.by_query || p.by_key) {
      float* products[2];
      if (!take_arrays(call, memory, {p.by_query.scratch(count), p.by_key.scratch(keys.count)}, products)) return;
      if (p.by_query)
        head.query_products =
            p.by_query.multiply(call.kernels, index, head.q.data, head.q.token_stride, count, products[0]);
      if (p.by_key && keys.count > 0)
        head.key_products =
            p.by_key.multiply(call.kernels, index, head.k.data, head.k.token_stride, keys.count, products[1]);
    }
    if (!sight) return attend_in_floats(call, head, 0, count, {0, keys.count});
    attend_to_visible_keys(call, head, *sight, sight->blind ? sight->blind + first : nullptr,
                           sight->common_query < 0 ? -1 : all_queries[sight->common_query], integer_);
  }

  ViewRecipe q_, k_, v_;
  int rank_;
  bool tokens_first_;
  Index group_;
  Causal causal_;
  Settings settings_;
  bool skips_hidden_, integer_, reads_in_place_;
  float query_term_scale_, key_term_scale_;
};

}  // namespace

extern constinit const OperatorDefinition kAttention = define_operator<Attention>();

}  // namespace octavo
