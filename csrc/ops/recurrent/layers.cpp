// LSTM and GRU: the part of a recurrent layer that depends on its state. A product before them has already multiplied
// the inputs of all the frames.
#include "ops/recurrent/recurrence.h"

namespace octavo {
namespace {

class Recurrent {
 public:
  static constexpr Product kProduct = Product::kInt8Weights;
  enum Input : uint8_t { kGates, kWeight, kLengths = kWeight + Int8Weights::kInputCount, kHidden, kMemory };

  Recurrent(Attributes& attributes, Cell cell)
      : cell_(cell),
        units_(attributes.integer("units", 1, kDeepestExactSum)),
        direction_(static_cast<Direction>(attributes.integer("direction", 0, 2, 0))) {
    attributes.integers("y_axes", y_axes_, kAxes, kAxes, 0, kAxes - 1);
    if (y_axes_[0] == y_axes_[1] || y_axes_[0] == y_axes_[2] || y_axes_[1] == y_axes_[2])
      attributes.report(fail("attribute 'y_axes' must name three different axes"));
  }

  Status run(Call& call) const {
    RecurrentLayer layer{};
    OCTAVO_TRY(bind_inputs(call, layer));
    OCTAVO_TRY(make_y(call, layer));
    OCTAVO_TRY(make_state(call, layer, kHidden, layer.hidden));
    if (cell_ == Cell::kLstm) OCTAVO_TRY(make_state(call, layer, kMemory, layer.memory));
    if (layer.batch == 0 || layer.frames == 0) return {};
    layer.weights.screen(call);
    run_recurrences(call, layer);
    return {};
  }

 private:
  enum class Direction : uint8_t { kForward, kReverse, kBoth };
  static constexpr int kAxes = 3;  // Of y, but for its units.

  Status bind_inputs(const Call& call, RecurrentLayer& layer) const {
    OCTAVO_TRY(call.expect_rank(kGates, 3, 3));
    layer.cell = cell_;
    layer.units = units_;
    layer.directions = direction_ == Direction::kBoth ? 2 : 1;
    layer.frames = call[kGates].shape[0];
    layer.batch = call[kGates].shape[1];
    layer.from_inputs = call[kGates].as<float>();
    layer.lengths = call[kLengths].as<int32_t>();
    OCTAVO_TRY(
        call.expect(kGates, Type::kFloat, {layer.frames, layer.batch, layer.directions * layer.gates() * units_}));
    OCTAVO_TRY(call.allow(kLengths, Type::kInt32, {layer.batch}));
    for (Index i = 0; layer.lengths && i < layer.batch; ++i) {
      if (layer.lengths[i] < 0 || layer.lengths[i] > layer.frames)
        return fail("lengths must be from 0 to the ", layer.frames, " frames of the input, not ", layer.lengths[i]);
    }
    const Index panels = layer.directions * layer.columns() / kPanel;
    return layer.weights.bind(call, kWeight, panels, ceil_div(units_, kQuad), true);
  }

  Status make_y(Call& call, RecurrentLayer& layer) const {
    Shape shape{0, 0, 0, units_};
    shape.dims[y_axes_[0]] = layer.frames;
    shape.dims[y_axes_[1]] = layer.directions;
    shape.dims[y_axes_[2]] = layer.batch;
    OCTAVO_TRY(call.output(0, Type::kFloat, shape, layer.y));
    const auto stride = [&](int which) { return shape.span(static_cast<int>(y_axes_[which]) + 1, shape.rank); };
    layer.frame_stride = stride(0);
    layer.direction_stride = stride(1);
    layer.batch_stride = stride(2);
    return {};
  }

  // As in onnxruntime, a sequence without frames ends with zeros, whatever it started with.
  Status make_state(Call& call, const RecurrentLayer& layer, Input initial, float*& state) const {
    const Shape shape{layer.directions, layer.batch, units_};
    OCTAVO_TRY(call.allow(initial, Type::kFloat, shape));
    OCTAVO_TRY(call.output(1 + initial - kHidden, Type::kFloat, shape, state));
    for (Index row = 0; row < shape.rows(); ++row) {
      if (call[initial] && layer.length(row % layer.batch) > 0) {
        __builtin_memcpy(state + row * units_, call[initial].as<float>() + row * units_, units_ * sizeof(float));
      } else {
        __builtin_memset(state + row * units_, 0, units_ * sizeof(float));
      }
    }
    return {};
  }

  // Directions and sequences are independent, so a thread can take some through all their frames. Only where those are
  // too few do the threads share each frame's product, and meet after it.
  void run_recurrences(Call& call, const RecurrentLayer& layer) const {
    constexpr Index kTaskWeights = Index{256} * 1024;  // One row takes about 5 microseconds over as many.
    const Index threads = call.host.threads(), weights = units_ * layer.columns();
    const Index slices = max_of(ceil_div(layer.batch, kMostSequences), min_of(layer.batch, threads / layer.directions));
    const Index sequences = ceil_div(layer.batch, slices), across = ceil_div(layer.batch, sequences);
    const Index tasks = layer.directions * across, sharers = min_of(threads, weights / kTaskWeights);
    const auto recur = [&](Index task, Index product_threads) {
      const Index direction = task / across, first = task % across * sequences;
      Recurrence(call, layer, direction, first, min_of(sequences, layer.batch - first), product_threads)
          .run(direction == 1 || direction_ == Direction::kReverse);
    };
    const bool shares_products = sharers > tasks, is_brief = layer.frames * sequences < kTaskWeights / weights;
    if (shares_products || is_brief) {
      for (Index task = 0; task < tasks; ++task) recur(task, shares_products ? sharers : 1);
    } else {
      call.for_tasks(tasks, [&](Index task) { recur(task, 1); });
    }
  }

  Cell cell_;
  Index units_;
  Direction direction_;
  Index y_axes_[kAxes] = {};  // Where y has its frames, its directions and its sequences.
};

struct Lstm : Recurrent {
  static constexpr const char* kName = "LSTM";
  static constexpr const char* kInputs[] = {"gates", OCTAVO_WEIGHT_NAMES, "lengths", "initial_h", "initial_c"};

  explicit Lstm(Attributes& attributes) : Recurrent(attributes, Cell::kLstm) {}
};

struct Gru : Recurrent {
  static constexpr const char* kName = "GRU";
  static constexpr const char* kInputs[] = {"gates", OCTAVO_WEIGHT_NAMES, "lengths", "initial_h"};

  explicit Gru(Attributes& attributes)
      : Recurrent(attributes, attributes.flag("linear_before_reset") ? Cell::kGruResetsAfter : Cell::kGruResetsFirst) {}
};

}  // namespace

extern constinit const OperatorDefinition kLstm = define_operator<Lstm>();
extern constinit const OperatorDefinition kGru = define_operator<Gru>();

}  // namespace octavo
