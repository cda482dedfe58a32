// Transpose, Expand, Slice, Split and Concat: elements are copied in a pattern that the shapes decide.
#include "ops/light/light.h"
#include "ops/light/strided.h"

namespace octavo::light {
namespace {

Strides own_strides(const Shape& shape) { return broadcast_strides(shape, shape.rank); }

class Transpose {
 public:
  static constexpr const char* kName = "onnx.Transpose";
  static constexpr const char* kInputs[] = {"data"};

  explicit Transpose(Attributes& attributes) : rank_(attributes.integers("perm", order_, 0, kMaxRank, 0, kMaxRank)) {}

  Status run(Call& call) const {
    const Shape& from = call[0].shape;
    if (rank_ > 0) OCTAVO_TRY(call.expect_rank(0, rank_, rank_));
    const Strides own = own_strides(from);
    Shape shape = from;
    Strides strides;
    bool taken[kMaxRank] = {};
    for (int axis = 0; axis < from.rank; ++axis) {
      const int source = rank_ > 0 ? static_cast<int>(order_[axis]) : from.rank - 1 - axis;
      if (source >= from.rank || taken[source]) return fail("perm must name each axis of shape ", from, " once");
      taken[source] = true;
      shape.dims[axis] = from[source];
      strides.of[axis] = own.of[source];
    }
    return output_strided(call, 0, call[0], 0, shape, strides);
  }

 private:
  Index order_[kMaxRank] = {};
  int rank_;
};

class Expand {
 public:
  static constexpr const char* kName = "onnx.Expand";
  static constexpr const char* kInputs[] = {"input", "shape"};

  explicit Expand(Attributes& /*attributes*/) {}

  static Status run(Call& call) {
    OCTAVO_TRY(expect_integers(call, 1));
    Shape wanted, shape;
    for (Index i = 0; i < call[1].shape.size(); ++i) OCTAVO_TRY(append_axis(wanted, integer_at(call[1], i)));
    if (!broadcast(call[0].shape, wanted, shape)) return fail("cannot expand ", call[0].shape, " to ", wanted);
    return output_strided(call, 0, call[0], 0, shape, broadcast_strides(call[0].shape, shape.rank));
  }
};

class Slice {
 public:
  static constexpr const char* kName = "onnx.Slice";
  static constexpr const char* kInputs[] = {"data", "starts", "ends", "axes", "steps"};
  enum Input : uint8_t { kData, kStarts, kEnds, kAxes, kSteps };

  explicit Slice(Attributes& /*attributes*/) {}

  static Status run(Call& call) {
    const Index count = call[kStarts].shape.size();
    for (const int input : {kStarts, kEnds, kAxes, kSteps}) {
      if (input >= kAxes && !call[input]) continue;
      OCTAVO_TRY(expect_integers(call, input));
      OCTAVO_TRY(call.expect(input, call[input].type, {count}));
    }
    Shape shape = call[kData].shape;
    Strides strides = own_strides(shape);
    Index first = 0;
    bool taken[kMaxRank] = {};
    for (Index i = 0; i < count; ++i) {
      int axis = 0;
      OCTAVO_TRY(find_axis(shape, call[kAxes] ? integer_at(call[kAxes], i) : i, axis));
      if (taken[axis]) return fail("axis ", axis, " is sliced twice");
      taken[axis] = true;
      const int64_t step = call[kSteps] ? integer_at(call[kSteps], i) : 1;
      if (step == 0) return fail("a step must not be 0");
      const Span span = find_span(shape[axis], integer_at(call[kStarts], i), integer_at(call[kEnds], i), step);
      shape.dims[axis] = span.count;
      first += span.start * strides.of[axis];
      if (span.count > 1) strides.of[axis] *= static_cast<Index>(step);
    }
    return output_strided(call, 0, call[kData], first, shape, strides);
  }

 private:
  struct Span {
    Index start, count;
  };

  static Span find_span(Index size, int64_t start, int64_t end, int64_t step) {
    const auto clamp = [size](int64_t at, Index low, Index high) {
      if (at < 0) at += size;
      return at < low ? low : at > high ? high : static_cast<Index>(at);
    };
    const bool is_forward = step > 0;
    // Like onnxruntime, take the largest integers to mean "to the end" in either direction.
    if (!is_forward && (end == INT32_MAX || end == INT64_MAX)) end = INT64_MIN;
    const Index from = clamp(start, 0, is_forward ? size : size - 1);
    const Index distance = is_forward ? clamp(end, 0, size) - from : from - clamp(end, -1, size - 1);
    if (size == 0 || distance <= 0) return {0, 0};
    return {from, static_cast<Index>(is_forward ? 1 + (distance - 1) / step : 1 - (distance - 1) / step)};
  }
};

class Split {
 public:
  static constexpr const char* kName = "onnx.Split";
  static constexpr const char* kInputs[] = {"input", "split"};

  explicit Split(Attributes& attributes)
      : axis_(attributes.integer("axis", -kMaxRank, kMaxRank, 0)),
        parts_(static_cast<int>(attributes.integer("parts", 1, kMaxSize))),
        may_be_uneven_(attributes.integer("num_outputs", 1, kMaxSize, 0) > 0) {}

  Status run(Call& call) const {
    int axis = 0;
    Shape shape = call[0].shape;
    OCTAVO_TRY(find_axis(shape, axis_, axis));
    if (call[1]) OCTAVO_TRY(call.expect(1, Type::kInt64, {parts_}));
    const Strides strides = own_strides(shape);
    const Index size = shape[axis], share = may_be_uneven_ ? ceil_div(size, parts_) : size / parts_;
    const auto misfit = [&] { return fail("the ", parts_, " parts do not add up to the axis's size, ", size); };
    Index start = 0;
    for (int part = 0; part < parts_; ++part, start += shape[axis]) {
      const int64_t length = call[1] ? integer_at(call[1], part) : min_of(share, size - start);
      if (length < 0 || length > size - start) return misfit();
      shape.dims[axis] = static_cast<Index>(length);
      OCTAVO_TRY(output_strided(call, part, call[0], start * strides.of[axis], shape, strides));
    }
    return start == size ? Status{} : misfit();
  }

 private:
  Index axis_;
  int parts_;
  bool may_be_uneven_;
};

class Concat {
 public:
  static constexpr const char* kName = "onnx.Concat";
  static constexpr const char* kInputs[] = {"x0", "x1", "x2",  "x3",  "x4",  "x5",  "x6",  "x7",
                                            "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15"};

  explicit Concat(Attributes& attributes) : axis_(attributes.integer("axis", -kMaxRank, kMaxRank)) {}

  Status run(Call& call) const {
    int axis = 0, parts = 0;
    Shape shape;
    for (; call[parts]; ++parts) OCTAVO_TRY(call.expect(parts, call[0].type));
    OCTAVO_TRY(concatenate_shapes(call, parts, 1, axis_, axis, shape));
    char* out = nullptr;
    OCTAVO_TRY(call.output(0, call[0].type, shape, out));
    if (shape.size() == 0) return {};
    const Index inner = shape.span(axis + 1, shape.rank), item_bytes = inner * size_of(call[0].type);
    call.for_ranges(shape.span(0, axis), rows_per_task(shape[axis] * inner), [&](Index first, Index count) {
      char* to = out + first * shape[axis] * item_bytes;
      for (Index row = first; row < first + count; ++row) {
        for (int i = 0; i < parts; ++i) {
          const Index bytes = call[i].shape[axis] * item_bytes;
          __builtin_memcpy(to, call[i].as<char>() + row * bytes, bytes);
          to += bytes;
        }
      }
    });
    return {};
  }

 private:
  Index axis_;
};

}  // namespace

constinit const OperatorDefinition kMovingOperators[] = {define_operator<Transpose>(), define_operator<Expand>(),
                                                         define_operator<Slice>(),     define_operator<Split>(),
                                                         define_operator<Concat>(),    {}};

}  // namespace octavo::light
