// KeptTokens: which tokens of a padded batch have to be computed. Those are the ones that the model's outputs read, and
// the ones that some attention layer sees. If one of them is blind it weighs every key, so its whole sequence is kept.
#include "ops/attention/sight.h"

namespace octavo {
namespace {

constexpr int kMostShapes = 4, kMostMasks = 4, kMostWeights = 4, kMostPlaces = 8;

class KeptTokens {
 public:
  static constexpr const char* kName = "KeptTokens";
  static constexpr const char* kInputs[] = {"x0",       "x1",       "x2",    "x3",    "weights0", "weights1",
                                            "weights2", "weights3", "bias0", "bias1", "bias2",    "bias3",
                                            "mask0",    "mask1",    "mask2", "mask3"};
  enum Input : uint8_t { kX, kWeights = kX + kMostShapes, kBias = kWeights + kMostWeights, kMask = kBias + kMostMasks };

  explicit KeptTokens(Attributes& attributes)
      : shapes_(attributes.integers("token_axes", token_axes_, 1, kMostShapes, 1, kMaxRank - 1)),
        place_count_(attributes.integers("places", places_, 0, kMostPlaces, -kMaxSize, kMaxSize)),
        causal_(attributes.flag("causal")) {
    attributes.integers("fills_where_true", fills_where_true_, 0, kMostMasks, 0, 1);
  }

  // The outputs are `kept`, and `read`, which is true at `places`.
  Status run(Call& call) const {
    Shape shape;
    HeadView biases[kMostMasks], masks[kMostMasks];
    OCTAVO_TRY(find_shape(call, shape, biases, masks));
    const Index batch = shape[0], length = shape[1];
    uint8_t *kept = nullptr, *read = nullptr;
    OCTAVO_TRY(call.output(0, Type::kBool, shape, kept));
    OCTAVO_TRY(call.output(1, Type::kBool, shape, read));
    if (shape.size() == 0) return {};
    if (length > kMaxSize) return fail("a sequence of ", length, " tokens is too long");

    __builtin_memset(read, 0, shape.size());
    for (int i = 0; i < place_count_; ++i) {
      const Index place = places_[i] < 0 ? places_[i] + length : places_[i];
      for (Index sequence = 0; place >= 0 && place < length && sequence < batch; ++sequence)
        read[sequence * length + place] = 1;
    }
    __builtin_memcpy(kept, read, shape.size());
    call.for_ranges(batch, rows_per_task(length * length / 8), [&](Index first, Index count) {
      Lease memory;
      auto* scratch = memory.take<int32_t>(call, sight_scratch(length, length) + length);
      for (Index sequence = first; scratch && sequence < first + count; ++sequence) {
        keep_weighted(call, sequence, length, kept + sequence * length);
        keep_seen(biases, masks, sequence, length, kept + sequence * length, scratch);
      }
    });
    return {};
  }

 private:
  // [batch, length], as all that will be packed broadcasts to.
  Status find_shape(Call& call, Shape& shape, HeadView* biases, HeadView* masks) const {
    shape = {1, 1};
    bool fits = true;
    for (int i = 0; i < shapes_; ++i) {
      const auto axis = static_cast<int>(token_axes_[i]);
      OCTAVO_TRY(call.expect_rank(kX + i, axis + 1));
      fits = fits && broadcast(shape, {call[kX + i].shape[0], call[kX + i].shape[axis]}, shape);
    }
    for (int i = 0; i < kMostMasks; ++i) {
      OCTAVO_TRY(view_mask(call, kBias + i, Type::kFloat, kHeadAxes, shape[1], biases[i]));
      OCTAVO_TRY(view_mask(call, kMask + i, Type::kBool, kHeadAxes, shape[1], masks[i]));
      const Index heads[] = {biases[i].sizes[kHead], masks[i].sizes[kHead]};
      fits = fits && (heads[0] == heads[1] || heads[0] == 1 || heads[1] == 1);
      for (const HeadView* view : {biases + i, masks + i}) {
        fits = fits && broadcast(shape, {view->sizes[kBatch], 1}, shape) &&
               broadcasts_to({view->sizes[kToken], view->sizes[kDepth]}, {shape[1], shape[1]});
      }
    }
    for (int i = kWeights; i < kBias; ++i) {
      if (!call[i]) continue;
      OCTAVO_TRY(call.expect(i, Type::kFloat));
      OCTAVO_TRY(call.expect_rank(i, 2));
      fits = fits && broadcast(shape, {call[i].shape[0], 1}, shape);
      fits = fits && (call[i].shape[1] == shape[1] || call[i].shape[1] == 1 || shape[1] == 1);
    }
    return fits ? Status{} : fail("the tokens of shape ", call[kX].shape, " and their masks do not fit together");
  }

  // A token is read if it is multiplied by something other than 0.
  static void keep_weighted(const Call& call, Index sequence, Index length, uint8_t* kept) {
    for (int i = kWeights; i < kBias; ++i) {
      if (!call[i]) continue;
      const Shape& shape = call[i].shape;
      const Index width = shape.span(2, shape.rank);
      const float* weights = call[i].as<float>() + (shape[0] == 1 ? 0 : sequence) * shape[1] * width;
      for (Index place = 0; place < max_of(length, shape[1]) && shape[1] > 0; ++place) {
        const float* own = weights + (shape[1] == 1 ? 0 : place) * width;
        uint8_t& is_kept = kept[length == 1 ? 0 : place];
        for (Index at = 0; at < width && !is_kept; ++at) is_kept = own[at] != 0;
      }
    }
  }

  void keep_seen(const HeadView* biases, const HeadView* masks, Index sequence, Index length, uint8_t* kept,
                 int32_t* scratch) const {
    int32_t* is_blind = scratch + sight_scratch(length, length);
    __builtin_memset(is_blind, 0, length * sizeof(int32_t));
    // With no masks at all, the first pair shows every key.
    for (int i = 0; i < kMostMasks && (i == 0 || biases[i].data || masks[i].data); ++i) {
      const Index heads = biases[i].sizes[kHead] == 1 ? masks[i].sizes[kHead] : biases[i].sizes[kHead];  // Broadcast.
      for (Index head = 0; head < heads; ++head) {
        const Sight sight =
            find_sight(Masks::of(biases[i], masks[i], sequence, head, fills_where_true_[i] != 0), {0, length},
                       {0, length}, causal_ ? Causality{1, 1} : Causality{length, 0}, scratch);
        for (Index key = 0; key < sight.keys.count; ++key) kept[sight.keys[key]] = 1;
        for (Index query = 0; sight.blind && query < length; ++query) is_blind[query] |= sight.blind[query];
      }
    }
    for (Index query = 0; query < length; ++query) {
      if (!kept[query] || !is_blind[query]) continue;
      __builtin_memset(kept, 1, length);
      break;
    }
  }

  Index token_axes_[kMostShapes] = {}, places_[kMostPlaces] = {}, fills_where_true_[kMostMasks] = {};
  int shapes_, place_count_;
  bool causal_;
};

}  // namespace

extern constinit const OperatorDefinition kKeptTokens = define_operator<KeptTokens>();

}  // namespace octavo
