// Attention: softmax(scale * q k' + masks) v, on tensors that are read in place.
//
// A task owns some queries of one head and walks the keys in chunks, keeping a running softmax. Only one small chunk
// of scores exists at a time, so memory is linear in the length.
#include "ops/attention/head_view.h"

namespace octavo {
namespace {

constexpr Index kKeyChunk = 256;    // It fixes the order of the sums, so it must not depend on anything.
constexpr Index kQueryChunk = 384;  // The most queries that share one packing of the keys.
constexpr Index kScoreRows = 24;    // Their scores stay in L1 between the two products.

enum class Causal : uint8_t { kNo, kFromFirstKey, kFromLastKey };

struct Problem {
  HeadView q, k, v, bias, mask, out;
  Index batch, heads, queries, keys;
  Index group;                    // Query heads for each head of k and v.
  Index visible, visible_growth;  // Query i sees its first visible + i * visible_growth keys.
};

struct Settings {
  float scale, fill;
  bool fills_where_true, fills_first, zeroes_masked_rows, zeroes_nan_rows;
};

Epilogue store_to(float* out, Index stride, bool accumulate) {
  Epilogue epilogue;
  epilogue.steps[0] = {.kind = StepKind::kAdd, .a = 0, .b = 0, .grid = {}, .operand = out, .stride = stride};
  epilogue.step_count = accumulate ? 1 : 0;
  epilogue.store = Store::kFloats;
  epilogue.out = out;
  epilogue.stride = stride;
  return epilogue;
}

class QueryTask {
 public:
  QueryTask(Call& call, const Problem& problem, const Settings& settings, Index batch, Index head, Index first,
            Index most)
      : call_(call),
        p_(problem),
        settings_(settings),
        batch_(batch),
        head_(head),
        first_(first),
        count_(min_of(most, problem.queries - first)),
        depth_(problem.q.sizes[kDepth]),
        width_(problem.v.sizes[kDepth]),
        padded_width_(round_up(width_, kPanel)) {}

  void run() {
    const Index most_keys = round_up(min_of(kKeyChunk, p_.keys), kPanel);
    const Index sizes[] = {
        most_keys * depth_, most_keys * padded_width_, most_keys * kScoreRows, count_ * padded_width_, kQueryChunk,
        kQueryChunk};
    float** const arrays[] = {&keys_, &values_, &scores_, &context_, &greatest_, &total_};
    Index floats = 0;
    for (const Index size : sizes) floats += size;
    Lease scratch;
    auto* next = scratch.take<float>(call_, floats);
    if (!next) return;
    for (int i = 0; float** array : arrays) {
      *array = next;
      next += sizes[i++];
    }
    for (Index key = 0; key < keys_seen_before(count_); key += kKeyChunk)
      attend(key, min_of(kKeyChunk, keys_seen_before(count_) - key));
    store();
  }

 private:
  // How many keys any of the task's first `rows` queries can see. At least one, so that every row gets a state.
  [[nodiscard]] Index keys_seen_before(Index rows) const {
    return min_of(p_.keys, max_of(1, p_.visible + (first_ + rows - 1) * p_.visible_growth));
  }

  void attend(Index key, Index keys) {
    const KernelTable& kernels = call_.kernels;
    const Index shared = head_ / p_.group, stride = round_up(keys, kPanel);
    kernels.pack_float({p_.k.at<float>(batch_, shared, key), depth_, keys, p_.k.strides[kDepth], p_.k.strides[kToken]},
                       keys_);
    FloatProduct weighted{scores_, stride, p_.v.at<float>(batch_, shared, key), p_.v.strides[kToken], kPanel,
                          0,       nullptr};
    // Rows of v lie far apart and crowd a few cache sets, so they are copied unless each is read just once or twice.
    if (count_ > 8 || width_ != padded_width_ || p_.v.strides[kDepth] != 1) {
      kernels.pack_float({weighted.right, keys, width_, p_.v.strides[kToken], p_.v.strides[kDepth]}, values_);
      weighted = {scores_, stride, values_, kPanel, keys * kPanel, 0, nullptr};
    }
    for (Index row = 0; row < count_; row += kScoreRows) {
      const Index rows = min_of(kScoreRows, count_ - row), seen = min_of(keys, keys_seen_before(row + rows) - key);
      if (seen <= 0) continue;
      const FloatProduct scores{.left = p_.q.at<float>(batch_, head_, first_ + row),
                                .left_stride = p_.q.strides[kToken],
                                .right = keys_,
                                .right_stride = kPanel,
                                .panel_stride = depth_ * kPanel,
                                .depth = depth_,
                                .results_in_cache = true};
      kernels.float_gemm(scores, store_to(scores_, stride, false), rows, round_up(seen, kPanel));
      kernels.softmax_chunk(softmax_of(row, key, seen, stride), rows);
      weighted.depth = seen;
      kernels.float_gemm(weighted, store_to(context_ + row * padded_width_, padded_width_, key > 0), rows,
                         padded_width_);
    }
  }

  [[nodiscard]] SoftmaxChunk softmax_of(Index row, Index key, Index keys, Index stride) const {
    const Index query = first_ + row;
    return {.scores = scores_,
            .stride = stride,
            .keys = keys,
            .scale = settings_.scale,
            .bias = p_.bias.at<float>(batch_, head_, query, key),
            .mask = p_.mask.at<uint8_t>(batch_, head_, query, key),
            .bias_stride = p_.bias.strides[kToken],
            .mask_stride = p_.mask.strides[kToken],
            .fill = settings_.fill,
            .fills_where_true = settings_.fills_where_true,
            .fills_first = settings_.fills_first,
            .visible = p_.visible + query * p_.visible_growth - key,
            .visible_growth = p_.visible_growth,
            .first = key == 0,
            .greatest = greatest_ + row,
            .total = total_ + row,
            .context = context_ + row * padded_width_,
            .context_stride = padded_width_};
  }

  void store() {
    for (Index row = 0; row < count_; ++row) {
      const bool zeroed = p_.keys == 0 || (total_[row] == 0 && settings_.zeroes_masked_rows) ||
                          (__builtin_isnan(total_[row]) && settings_.zeroes_nan_rows);
      if (!zeroed) continue;
      __builtin_memset(context_ + row * padded_width_, 0, padded_width_ * sizeof(float));
      total_[row] = 1;
    }
    auto* out = const_cast<float*>(p_.out.at<float>(batch_, head_, first_));
    call_.kernels.divide_rows(context_, padded_width_, total_, count_, width_, out, p_.out.strides[kToken]);
  }

  Call& call_;
  const Problem& p_;
  const Settings& settings_;
  const Index batch_, head_, first_, count_, depth_, width_, padded_width_;
  float *keys_ = nullptr, *values_ = nullptr, *scores_ = nullptr, *context_ = nullptr, *greatest_ = nullptr,
        *total_ = nullptr;
};

class Attention {
 public:
  static constexpr const char* kName = "Attention";
  static constexpr const char* kInputs[] = {"q", "k", "v", "bias", "mask"};
  static constexpr Product kProduct = Product::kFloats;
  enum Input : uint8_t { kQ, kK, kV, kBias, kMask };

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
                  attributes.flag("zeroes_masked_rows"), attributes.flag("zeroes_nan_rows")} {
    if (tokens_first_ && rank_ < 3) attributes.report(fail("attribute 'tokens_first' needs a 'rank' of 3 or 4"));
  }

  Status run(Call& call) const {
    Problem p{};
    OCTAVO_TRY(q_.apply(call, kQ, p.q));
    OCTAVO_TRY(k_.apply(call, kK, p.k));
    OCTAVO_TRY(v_.apply(call, kV, p.v));
    OCTAVO_TRY(view_mask(call, kBias, Type::kFloat, p.v.sizes[kToken], p.bias));
    OCTAVO_TRY(view_mask(call, kMask, Type::kBool, p.v.sizes[kToken], p.mask));
    OCTAVO_TRY(find_sizes(call, p));
    OCTAVO_TRY(make_output(call, p));
    if (p.batch == 0 || p.heads == 0 || p.queries == 0 || p.v.sizes[kDepth] == 0) return {};

    p.visible = causal_ == Causal::kNo ? p.keys : causal_ == Causal::kFromFirstKey ? 1 : 1 + p.keys - p.queries;
    p.visible_growth = causal_ == Causal::kNo ? 0 : 1;
    if (p.queries == 1 && p.group > 1) treat_group_as_queries(p);
    const Index chunk = queries_for_a_task(p, call.host.threads());
    const Index chunks = ceil_div(p.queries, chunk);
    const Index work =
        max_of(min_of(p.queries, chunk), 8) * (p.keys + kPanel) * (p.q.sizes[kDepth] + p.v.sizes[kDepth]);
    constexpr Index kTaskWork = Index{1} << 19;
    call.for_rows(p.batch * p.heads * chunks, ceil_div(kTaskWork, work), [&](Index first, Index count) {
      for (Index i = first; i < first + count; ++i) {
        QueryTask(call, p, settings_, i / chunks / p.heads, i / chunks % p.heads, i % chunks * chunk, chunk).run();
      }
    });
    return {};
  }

 private:
  Status view_mask(Call& call, int input, Type type, Index keys, HeadView& view) const {
    const Tensor& mask = call[input];
    if (!mask) return {};
    OCTAVO_TRY(call.expect(input, type));
    OCTAVO_TRY(call.expect_rank(input, 0, rank_));
    if (mask.shape.from_end(0) == 1 && keys > 1) OCTAVO_TRY(call.broadcast_input(input, mask.shape.with_last(keys)));
    view = HeadView::of(mask);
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
    if (!fits || all.span(0, kHeadAxes - rank_) != 1) {
      return fail("the shapes of q ", call[kQ].shape, ", k ", call[kK].shape, ", v ", call[kV].shape, ", bias ",
                  call[kBias].shape, " and mask ", call[kMask].shape, " do not fit together");
    }
    const auto dense = [](const HeadView& view, HeadAxis axis) {
      return view.strides[axis] == 1 || view.sizes[axis] <= 1;
    };
    const bool empty = all.size() == 0 || p.v.sizes[kDepth] == 0;
    if (!empty && (!dense(p.q, kDepth) || !(dense(p.k, kDepth) || p.k.strides[kToken] == 1) ||
                   !(dense(p.v, kDepth) || p.v.strides[kToken] == 1))) {
      return fail("the last axis of q must be its depth, and that of k and v their depth or their tokens");
    }
    // Packing takes whichever stride is 1 for the dense one, and along an axis of size 1 any stride is right.
    if (p.v.sizes[kDepth] == 1) p.v.strides[kDepth] = 1;
    p.batch = all[0], p.heads = all[1], p.queries = all[2], p.keys = all[3];
    p.group = group_;
    return {};
  }

  Status make_output(Call& call, Problem& p) const {
    const Index width = p.v.sizes[kDepth];
    const Shape full =
        tokens_first_ ? Shape{p.batch, p.queries, p.heads, width} : Shape{p.batch, p.heads, p.queries, width};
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

  // Smaller chunks pack the keys more often. They are for evening out the threads' work, and the smallest for threads
  // that would have none.
  static Index queries_for_a_task(const Problem& p, Index threads) {
    const auto tasks = [&](Index chunk) { return p.batch * p.heads * ceil_div(p.queries, chunk); };
    Index chunk = threads > 1 && tasks(kQueryChunk) < 8 * threads ? kQueryChunk / 2 : kQueryChunk;
    while (chunk > 2 * kScoreRows && tasks(chunk) < threads) chunk /= 2;
    return chunk;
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
    p.visible_growth = 0;
  }

  ViewRecipe q_, k_, v_;
  int rank_;
  bool tokens_first_;
  Index group_;
  Causal causal_;
  Settings settings_;
};

}  // namespace

extern constinit const OperatorDefinition kAttention = define_operator<Attention>();

}  // namespace octavo
