// Products on Arm that take one instruction for each register of sums and each quad.
//
// One load brings four quads of a row, and each product names the lane that it wants. A full tile thus spends six other
// vector instructions, the flips of the codes, on 96 products.
#pragma once

#include "kernels/gemm/tile.h"

namespace octavo {
namespace {

constexpr Index kLaneBytes = OCTAVO_REGISTER_BYTES;  // Of a row, for one load.

// `Bytes` codes, and then zeros.
template <int Bytes>
OCTAVO_INLINE IntRegister load_run(const uint8_t* codes) {
  if constexpr (Bytes == kLaneBytes) return read<IntRegister>(codes);
  if constexpr (Bytes == 2 * kQuad) return IntRegister(vcombine_u8(vld1_u8(codes), vdup_n_u8(0)));
  // The load clears the other lanes. Not knowing that, GCC would spend two more instructions on it.
  IntRegister quad;
  asm("ldr %s0, %1" : "=w"(quad) : "Q"(*reinterpret_cast<const uint8_t (*)[kQuad]>(codes)));
  return quad;
}

OCTAVO_INLINE IntRegister register_at(const void* vectors, Index index) {
  return read<IntRegister>(static_cast<const char*>(vectors) + index * OCTAVO_REGISTER_BYTES);
}

// Adds `Quads` quads of the depth, from `k` on in each row, with kCodeOffset taken off the codes. Each vector of the
// tile has a panel of weights, and those lie `panel_bytes` apart.
template <int Quads, int Rows, int Vecs>
OCTAVO_INLINE void add_by_lane(I32 (&sums)[Rows][Vecs], const uint8_t* const (&rows)[Rows], Index k,
                               const int8_t* weights, Index panel_bytes) {
  IntRegister codes[Rows];
  OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { codes[r] = offset_codes(load_run<Quads * kQuad>(rows[r] + k)); }
  OCTAVO_UNROLL for (int quad = 0; quad < Quads; ++quad) {
    OCTAVO_UNROLL for (int i = 0; i < Vecs * kParts; ++i) {
      const int v = i / kParts, p = i % kParts;
      const IntRegister columns = register_at(weights + v * panel_bytes, quad * kParts + p);
      OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
        sums[r][v].part[p] = dot_by_lane(sums[r][v].part[p], columns, codes[r], quad);
      }
    }
  }
}

}  // namespace
}  // namespace octavo
