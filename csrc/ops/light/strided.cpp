#include "ops/light/strided.h"

#include "ops/light/light.h"

namespace octavo::light {

StridedLoop::StridedLoop(const Shape& result, std::initializer_list<Strides> sources) {
  if (result.size() == 0) {
    shape_ = {0};
    return;
  }
  for (int axis = result.rank - 1; axis >= 0; --axis) {
    if (result[axis] == 1) continue;
    const int last = shape_.rank - 1;
    bool merges = last >= 0;
    for (int s = 0; const Strides& source : sources) {
      merges = merges && source.of[axis] == int64_t{strides_[s].of[last]} * shape_[last];
      strides_[s++].of[shape_.rank] = source.of[axis];
    }
    if (merges) {
      shape_.dims[last] *= result[axis];
    } else {
      shape_.dims[shape_.rank++] = result[axis];
    }
  }
  if (shape_.rank == 0) shape_ = {1};
}

void StridedLoop::run_erased(Call& call, Erased body, const void* context) const {
  call.for_ranges(shape_.size(), kTaskElements, [&](Index first, Index count) {
    Run run{first, 0, {}, {strides_[0].of[0], strides_[1].of[0], strides_[2].of[0]}};
    Index position[kMaxRank] = {};
    const auto move_to = [&](int axis, Index place) {
      for (int s = 0; s < kMostSources; ++s) run.from[s] += (place - position[axis]) * strides_[s].of[axis];
      position[axis] = place;
    };
    Index rest = first;
    for (int axis = 0; axis < shape_.rank; rest /= shape_[axis++]) move_to(axis, rest % shape_[axis]);
    for (; run.at < first + count; run.at += run.count) {
      run.count = min_of(shape_[0] - position[0], first + count - run.at);
      body(context, run);
      move_to(0, 0);
      int axis = 1;
      for (; axis < shape_.rank && position[axis] + 1 == shape_[axis]; ++axis) move_to(axis, 0);
      if (axis < shape_.rank) move_to(axis, position[axis] + 1);
    }
  });
}

namespace {

// For a result whose axis `across` is the one along which the source is dense. It reads a few of the source's rows at a
// time, so that each cache line on either side is used whole.
template <class T>
void transpose(Call& call, const T* source, const Shape& shape, const Strides& strides, int across, T* out) {
  static constexpr Index kRows = 16;
  const Strides own = broadcast_strides(shape, shape.rank);
  const Index width = shape[across], distance = own.of[across];
  Shape rest = shape;
  rest.dims[across] = 1;
  StridedLoop(rest, {strides, own}).run(call, [=](const Run run) {
    for (Index first = 0; first < run.count; first += kRows) {
      const Index count = min_of(kRows, run.count - first);
      for (Index column = 0; column < width; ++column) {
        const T* from = source + run.from[0] + first * run.stride[0] + column;
        T* to = out + run.from[1] + first * run.stride[1] + column * distance;
        for (Index i = 0; i < count; ++i) to[i * run.stride[1]] = from[i * run.stride[0]];
      }
    }
  });
}

}  // namespace

Status output_strided(Call& call, int output, const Tensor& source, Index first, const Shape& shape,
                      const Strides& strides) {
  void* out = nullptr;
  OCTAVO_TRY(call.output(output, source.type, shape, out));
  int across = 0;
  while (across < shape.rank && strides.of[across] != 1) ++across;
  const bool is_transposed = across < shape.rank && shape.span(across + 1, shape.rank) > 1;
  with_width(source.type, [&]<class T>(T) {
    if (is_transposed) return transpose(call, source.as<T>() + first, shape, strides, across, static_cast<T*>(out));
    StridedLoop(shape, {strides}).run(call, [&](const Run& run) {
      const T* __restrict from = source.as<T>() + first + run.from[0];
      T* __restrict to = static_cast<T*>(out) + run.at;
      const Index count = run.count, stride = run.stride[0];
      if (stride == 1) {
        __builtin_memcpy(to, from, count * sizeof(T));
      } else {
        for (Index i = 0; i < count; ++i) to[i] = from[i * stride];
      }
    });
  });
  return {};
}

}  // namespace octavo::light
