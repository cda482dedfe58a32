// The vector layer on 64-bit Arm with i8mm: that of NEON, and a product of small matrices.
#pragma once

#define OCTAVO_MULTIPLIES_MATRICES
#include "simd/neon.h"

namespace octavo {
namespace {

// Each half of `rows` and of `columns` is eight bytes of the depth. The sums are a 2 x 2 matrix, row by row.
// That is twice the products of `dot`, in the same time.
OCTAVO_INLINE IntRegister matrix_dot(IntRegister sums, IntRegister rows, IntRegister columns) {
  OCTAVO_ADD_PRODUCTS("usmmla", sums, rows, columns, "16b");
  return sums;
}
OCTAVO_INLINE IntRegister signed_matrix_dot(IntRegister sums, IntRegister rows, IntRegister columns) {
  OCTAVO_ADD_PRODUCTS("smmla", sums, rows, columns, "16b");
  return sums;
}

// The lower (0) or the upper half of `a`, and then that of `b`.
OCTAVO_INLINE IntRegister join_halves(IntRegister a, IntRegister b, int half) {
  return IntRegister(half == 0 ? vzip1q_s64(int64x2_t(a), int64x2_t(b)) : vzip2q_s64(int64x2_t(a), int64x2_t(b)));
}

}  // namespace
}  // namespace octavo
