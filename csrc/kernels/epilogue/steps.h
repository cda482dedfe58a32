// Runs any epilogue on a few floats that are staged in L1, one step over all of them at a time.
#pragma once

#include "kernels/epilogue/math.h"
#include "kernels/quantize/codes.h"

namespace octavo {
namespace {

// Values to finish, and where they belong in the output. The steps overwrite them.
struct Staged {
  float* values;
  Index stride;  // At least `columns`, rounded up to whole vectors.
  Index row, column, rows, columns;
};

struct Destination {
  float* values;
  Index stride;
};

template <class T>
OCTAVO_INLINE T* element(T* origin, Index stride, Index row, Index column) {
  return origin + row * stride + column;
}

template <class Function>
OCTAVO_INLINE void map_values(const Staged& staged, Destination to, Function function) {
  constexpr int kBunch = kTileWidth;
  const Index rows = staged.rows, columns = staged.columns;
  for (Index row = 0; row < rows; ++row) {
    const float* in = staged.values + row * staged.stride;
    float* out = to.values + row * to.stride;
    Index at = 0;
    for (; at + Index{kBunch} * kLanes <= columns; at += Index{kBunch} * kLanes) {
      Bunch<kBunch> x;
      OCTAVO_UNROLL for (int i = 0; i < kBunch; ++i) { x.v[i] = load(in + at + i * kLanes); }
      x = function(x);
      OCTAVO_UNROLL for (int i = 0; i < kBunch; ++i) { store(out + at + i * kLanes, x.v[i]); }
    }
    for (; at < columns; at += kLanes)
      store(out + at, function(Bunch<1>{load(in + at)}).v[0], up_to(columns - at, kLanes));
  }
}

// `function` gets a vector, the address of its operand's elements, and how many of those exist.
template <class Operand, class Function>
OCTAVO_INLINE void map_pairs(const Staged& staged, Destination to, const Step& step, Function function) {
  for (Index row = 0; row < staged.rows; ++row) {
    const float* in = staged.values + row * staged.stride;
    const Operand* other =
        element(static_cast<const Operand*>(step.operand), step.stride, staged.row + row, staged.column);
    float* out = to.values + row * to.stride;
    for_pieces<kLanes>(staged.columns, [&](Index at, int count) OCTAVO_ALWAYS {
      store(out + at, function(load(in + at), other + at, count), count);
    });
  }
}

template <int N>
OCTAVO_INLINE Bunch<N> round_to_grid(Bunch<N> x, Grid grid) {
  OCTAVO_EACH_VECTOR(nearest_as_float(x.v[i] / splat(grid.scale), bounds_of(grid)) * splat(grid.scale));
}

// Calls use(function) for a step that reads no operand, where the function maps a bunch of any size.
template <class Use>
OCTAVO_INLINE void with_function(const Step& step, Use use) {
  const float a = step.a, b = step.b;
  const Grid grid = step.grid;
  switch (step.kind) {
    case StepKind::kRelu:
      return use([&](auto x) OCTAVO_ALWAYS { return at_least(0.F, x); });
    case StepKind::kClip:
      return use([&](auto x) OCTAVO_ALWAYS { return at_most(b, at_least(a, x)); });
    case StepKind::kLeakyRelu:
      return use([&](auto x) OCTAVO_ALWAYS { return if_below(x, 0.F, x * a, x); });
    case StepKind::kHardSigmoid:
      return use([&](auto x) OCTAVO_ALWAYS { return at_most(1.F, at_least(0.F, fma(x, a, b))); });
    case StepKind::kHardSwish:
      return use([&](auto x) OCTAVO_ALWAYS { return x * at_most(1.F, at_least(0.F, fma(x, 1.F / 6, 0.5F))); });
    case StepKind::kGelu:
      return use([&](auto x) OCTAVO_ALWAYS { return gelu(x); });
    case StepKind::kGeluTanh:
      return use([&](auto x) OCTAVO_ALWAYS { return gelu_tanh(x); });
    case StepKind::kSilu:
      return use([&](auto x) OCTAVO_ALWAYS { return silu(x); });
    case StepKind::kSigmoid:
      return use([&](auto x) OCTAVO_ALWAYS { return sigmoid(x); });
    case StepKind::kTanh:
      return use([&](auto x) OCTAVO_ALWAYS { return tanh(x); });
    case StepKind::kElu:
      return use([&](auto x) OCTAVO_ALWAYS { return elu(x, a); });
    case StepKind::kMish:
      return use([&](auto x) OCTAVO_ALWAYS { return mish(x); });
    case StepKind::kAffine:
      return use([&](auto x) OCTAVO_ALWAYS { return fma(x, a, b); });
    case StepKind::kRound:
      return use([&](auto x) OCTAVO_ALWAYS { return round_to_grid(x, grid); });
    case StepKind::kAdd:
    case StepKind::kMul:
    case StepKind::kAddCodes:
    case StepKind::kAddByRow:
    case StepKind::kMulByRow:
    case StepKind::kPRelu:
      __builtin_unreachable();
  }
}

void run_by_row(const Step& step, const Staged& staged, Destination to) {
  const bool adds = step.kind == StepKind::kAddByRow;
  for (Index row = 0; row < staged.rows; ++row) {
    const F32 other = splat(*element(static_cast<const float*>(step.operand), step.stride, staged.row + row, 0));
    const float* in = staged.values + row * staged.stride;
    float* out = to.values + row * to.stride;
    for_pieces<kLanes>(staged.columns, [&](Index at, int count) OCTAVO_ALWAYS {
      store(out + at, adds ? load(in + at) + other : load(in + at) * other, count);
    });
  }
}

void run_step(const Step& step, const Staged& staged, Destination to) {
  const Grid grid = step.grid;
  switch (step.kind) {
    case StepKind::kAdd:
      return map_pairs<float>(staged, to, step,
                              [&](F32 x, const float* y, int n) OCTAVO_ALWAYS { return x + load(y, n); });
    case StepKind::kMul:
      return map_pairs<float>(staged, to, step,
                              [&](F32 x, const float* y, int n) OCTAVO_ALWAYS { return x * load(y, n); });
    case StepKind::kAddCodes:
      return map_pairs<uint8_t>(staged, to, step, [&](F32 x, const uint8_t* y, int n) OCTAVO_ALWAYS {
        return x + levels_of(load_codes(y, n), grid.zero) * splat(grid.scale);
      });
    case StepKind::kAddByRow:
    case StepKind::kMulByRow:
      return run_by_row(step, staged, to);
    case StepKind::kPRelu:
      return map_pairs<float>(staged, to, step, [&](F32 x, const float* slopes, int n) OCTAVO_ALWAYS {
        return select(x < splat(0), x * load(slopes, n), x);
      });
    default:
      return with_function(step, [&](auto function) OCTAVO_ALWAYS { map_values(staged, to, function); });
  }
}

void store_as_codes(const Epilogue& epilogue, const Staged& staged) {
  const Grid grid = epilogue.grid;
  for (Index row = 0; row < staged.rows; ++row) {
    const float* in = staged.values + row * staged.stride;
    uint8_t* out = element(static_cast<uint8_t*>(epilogue.out), epilogue.stride, staged.row + row, staged.column);
    for_pieces<kVectorBytes>(staged.columns, [&](Index at, int count) OCTAVO_ALWAYS {
      const I32 codes = encode(
          count, grid, [&](int offset, int) OCTAVO_ALWAYS { return load(in + at + offset) / splat(grid.scale); });
      store_bytes(out + at, epilogue.table ? look_up(epilogue.table, codes) : codes, count);
    });
  }
}

__attribute__((noinline)) void run_epilogue(const Epilogue& epilogue, const Staged& staged) {
  const Destination in_place{staged.values, staged.stride};
  const int last = epilogue.step_count - 1;
  for (int i = 0; i < last; ++i) run_step(epilogue.steps[i], staged, in_place);
  if (epilogue.store == Store::kCodes) {
    if (last >= 0) run_step(epilogue.steps[last], staged, in_place);
    return store_as_codes(epilogue, staged);
  }
  const Destination out{element(static_cast<float*>(epilogue.out), epilogue.stride, staged.row, staged.column),
                        epilogue.stride};
  if (last >= 0) return run_step(epilogue.steps[last], staged, out);
  map_values(staged, out, [&](auto x) OCTAVO_ALWAYS { return x; });
}

void finish_row(float* values, Index total, const Epilogue& epilogue) {
  constexpr int kFloatsInL1 = 1024;
  for_pieces<kFloatsInL1>(total, [&](Index start, int count) {
    run_epilogue(epilogue, {values + start, kFloatsInL1, 0, start, 1, count});
  });
}

}  // namespace
}  // namespace octavo
