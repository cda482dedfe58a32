#include "ops/quantize/moves.h"

namespace octavo {

void move_rows(const Call& call, const Tensor& x, const Tensor& table, Index start, Index stride, Index rows,
               Index width, void* to, Index to_stride) {
  const Index item = size_of(x.type);
  const uint8_t* from = x.as<uint8_t>() + start * item;
  auto* bytes = static_cast<uint8_t*>(to);
  if (!table) return call.kernels.copy_codes(from, stride * item, rows, width * item, 0, bytes, to_stride * item);
  if (table.type != Type::kFloat)
    return call.kernels.look_up_codes(from, stride, rows, width, table.as<uint8_t>(), bytes, to_stride);
  const auto* entries = table.as<float>();
  for (Index row = 0; row < rows; ++row, from += stride) {
    float* out = static_cast<float*>(to) + row * to_stride;
#pragma GCC unroll 8
    for (Index i = 0; i < width; ++i) out[i] = entries[from[i]];
  }
}

}  // namespace octavo
