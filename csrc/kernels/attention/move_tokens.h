// What happens to a token on its way into and out of a cache: the rotary embedding, and the changes of precision.
#pragma once

#include "kernels/quantize/codes.h"
#include "simd/halves.h"

namespace octavo {
namespace {

void rotate_halves(const float* x, const float* cos, const float* sin, Index pairs, Index second, float* y) {
  for_pieces<kLanes>(pairs, [&](Index at, int count) OCTAVO_ALWAYS {
    const F32 a = load(x + at, count), b = load(x + pairs + at, count);
    store(y + at, a * load(cos + at, count) - b * load(sin + at, count), count);
    store(y + pairs + at, b * load(cos + second + at, count) + a * load(sin + second + at, count), count);
  });
}

void rotate_neighbours(const float* x, const float* cos, const float* sin, Index pairs, bool shared, float* y) {
  const F32 signs = zip<0>(splat(-1), splat(1));
  for_pieces<kLanes>(2 * pairs, [&](Index at, int count) OCTAVO_ALWAYS {
    const auto entries = [&](const float* table) OCTAVO_ALWAYS {
      if (!shared) return load(table + at, count);
      const F32 once = load(table + at / 2, count / 2);
      return zip<0>(once, once);
    };
    const F32 both = load(x + at, count);
    store(y + at, both * entries(cos) + swap_lanes<1>(both) * (entries(sin) * signs), count);
  });
}

void rotate_rows(const Rotation& r, const float* x, Index rows, Index depth, float* y) {
  for (Index row = 0; row < rows; ++row, x += depth, y += depth) {
    const float *cos = r.cos + row * r.stride, *sin = r.sin + row * r.stride;
    r.interleaved ? rotate_neighbours(x, cos, sin, r.pairs, r.second == 0, y)
                  : rotate_halves(x, cos, sin, r.pairs, r.second, y);
    if (x != y && 2 * r.pairs < depth)
      __builtin_memcpy(y + 2 * r.pairs, x + 2 * r.pairs, (depth - 2 * r.pairs) * sizeof(float));
  }
}

void to_float16(const float* x, Index count, Half* y) {
  for_pieces<kLanes>(count, [&](Index at, int lanes) OCTAVO_ALWAYS { store(y + at, load(x + at, lanes), lanes); });
}

void from_float16(const Half* x, Index count, float* y) {
  for_pieces<kLanes>(count, [&](Index at, int lanes) OCTAVO_ALWAYS { store(y + at, load(x + at, lanes), lanes); });
}

}  // namespace
}  // namespace octavo
