// Gather, GatherND and Where: another tensor says which elements are copied.
#include "ops/light/light.h"
#include "ops/light/strided.h"

namespace octavo::light {
namespace {

Status append_axes(Shape& shape, const Shape& from, int first, int end) {
  for (int axis = first; axis < end; ++axis) OCTAVO_TRY(append_axis(shape, from[axis]));
  return {};
}

// The indices come in tuples, each of which picks along the axes from `axis` to `end` of the data.
Status gather(Call& call, const Shape& tuples, int axis, int end) {
  const Tensor &data = call[0], &indices = call[1];
  const int length = end - axis;
  OCTAVO_TRY(expect_integers(call, 1));
  for (Index i = 0; i < indices.shape.size(); ++i) {
    const int64_t index = integer_at(indices, i), size = data.shape[axis + static_cast<int>(i % length)];
    if (index < -size || index >= size) return fail("index ", index, " is outside an axis of size ", size);
  }
  Shape shape = data.shape.leading(axis);
  OCTAVO_TRY(append_axes(shape, tuples, 0, tuples.rank));
  OCTAVO_TRY(append_axes(shape, data.shape, end, data.shape.rank));
  char* out = nullptr;
  OCTAVO_TRY(call.output(0, data.type, shape, out));
  if (shape.size() == 0) return {};

  const Index inner = data.shape.span(end, data.shape.rank), bytes = inner * size_of(data.type), picks = tuples.size();
  call.for_ranges(shape.size() / inner, rows_per_task(inner), [&](Index first, Index count) {
    for (Index row = first; row < first + count; ++row) {
      Index source = row / picks;
      for (int i = 0; i < length; ++i) {
        const Index size = data.shape[axis + i];
        const auto index = static_cast<Index>(integer_at(indices, row % picks * length + i));
        source = source * size + (index < 0 ? index + size : index);
      }
      // A copy of variable length is a call out of WebAssembly, which takes far longer than moving one element.
      if (bytes == sizeof(float)) {
        __builtin_memcpy(out + row * bytes, data.as<char>() + source * bytes, sizeof(float));
      } else {
        __builtin_memcpy(out + row * bytes, data.as<char>() + source * bytes, bytes);
      }
    }
  });
  return {};
}

class Gather {
 public:
  static constexpr const char* kName = "onnx.Gather";
  static constexpr const char* kInputs[] = {"data", "indices"};

  explicit Gather(Attributes& attributes) : axis_(attributes.integer("axis", -kMaxRank, kMaxRank, 0)) {}

  Status run(Call& call) const {
    int axis = 0;
    OCTAVO_TRY(find_axis(call[0].shape, axis_, axis));
    return gather(call, call[1].shape, axis, axis + 1);
  }

 private:
  Index axis_;
};

class GatherND {
 public:
  static constexpr const char* kName = "onnx.GatherND";
  static constexpr const char* kInputs[] = {"data", "indices"};

  explicit GatherND(Attributes& /*attributes*/) {}

  static Status run(Call& call) {
    OCTAVO_TRY(call.expect_rank(1, 1));
    const Shape& indices = call[1].shape;
    const Index length = indices.from_end(0);
    if (length > call[0].shape.rank) return fail("indices of shape ", indices, " do not fit data of ", call[0].shape);
    return gather(call, indices.leading(indices.rank - 1), 0, static_cast<int>(length));
  }
};

class Where {
 public:
  static constexpr const char* kName = "onnx.Where";
  static constexpr const char* kInputs[] = {"condition", "x", "y"};

  explicit Where(Attributes& /*attributes*/) {}

  static Status run(Call& call) {
    OCTAVO_TRY(call.expect(0, Type::kBool));
    OCTAVO_TRY(call.expect(2, call[1].type));
    Shape shape;
    if (!broadcast(call[0].shape, call[1].shape, shape) || !broadcast(shape, call[2].shape, shape)) {
      return fail("shapes ", call[0].shape, ", ", call[1].shape, " and ", call[2].shape, " do not broadcast");
    }
    void* out = nullptr;
    OCTAVO_TRY(call.output(0, call[1].type, shape, out));
    const auto strides = [&](int input) { return broadcast_strides(call[input].shape, shape.rank); };
    const StridedLoop loop(shape, {strides(0), strides(1), strides(2)});
    with_width(call[1].type, [&]<class T>(T) {
      loop.run(call, [&](const Run run) {
        const uint8_t* condition = call[0].as<uint8_t>() + run.from[0];
        const T *x = call[1].as<T>() + run.from[1], *y = call[2].as<T>() + run.from[2];
        T* to = static_cast<T*>(out) + run.at;
        for (Index i = 0; i < run.count; ++i) {
          to[i] = condition[i * run.stride[0]] ? x[i * run.stride[1]] : y[i * run.stride[2]];
        }
      });
    });
    return {};
  }
};

}  // namespace

constinit const OperatorDefinition kPickingOperators[] = {
    define_operator<Gather>(), define_operator<GatherND>(), define_operator<Where>(), {}};

}  // namespace octavo::light
