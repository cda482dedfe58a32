// The tile instructions of AMX. Each of eight registers holds a matrix of up to 16 rows of 64 bytes.
//
// They are written in assembly, because GCC's intrinsics do not tell it which memory they read.
#pragma once

#include "simd/vector.h"

namespace octavo {
namespace {

constexpr int kMatrixRegisters = 8, kMatrixRows = 16, kMatrixRowBytes = 64;

// As `ldtilecfg` reads it. With palette 0, the registers are not in use.
struct alignas(64) MatrixShapes {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};
static_assert(sizeof(MatrixShapes) == 64);

}  // namespace
}  // namespace octavo

#ifdef OCTAVO_EMULATE_VNNI
#include "simd/amx_model.h"
#endif

namespace octavo {
namespace {

#ifndef OCTAVO_EMULATE_VNNI
OCTAVO_INLINE void load_shapes(const MatrixShapes& shapes) { asm volatile("ldtilecfg %0" : : "m"(shapes)); }
OCTAVO_INLINE void store_shapes(MatrixShapes& shapes) { asm volatile("sttilecfg %0" : "=m"(shapes)); }
OCTAVO_INLINE void release_matrices() { asm volatile("tilerelease"); }

template <int Register>
OCTAVO_INLINE void load_matrix(const void* from, std::ptrdiff_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Register) : "memory");
}
template <int Register>
OCTAVO_INLINE void store_matrix(void* to, std::ptrdiff_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(Register) : "memory");
}
// Adds rows of unsigned `Codes` times signed `Weights`, each of whose rows has a quad for every column.
template <int Sums, int Codes, int Weights>
OCTAVO_INLINE void multiply_matrices() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Codes), "i"(Weights));
}
#endif

// Gives every register its full size for a scope. Other users of AMX on this thread may have set their shapes once and
// for all, so those are put back. If there were none, the registers are released, and the system need not save them.
class FullMatrices {
 public:
  OCTAVO_INLINE FullMatrices() {
    store_shapes(before_);
    is_same_ = __builtin_memcmp(&before_, &kFull, sizeof kFull) == 0;
    if (!is_same_) load_shapes(kFull);
  }
  OCTAVO_INLINE ~FullMatrices() {
    if (before_.palette == 0) {
      release_matrices();
    } else if (!is_same_) {
      load_shapes(before_);
    }
  }
  FullMatrices(const FullMatrices&) = delete;
  FullMatrices& operator=(const FullMatrices&) = delete;

 private:
  static constexpr MatrixShapes kFull{1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

  MatrixShapes before_;
  bool is_same_;
};

}  // namespace
}  // namespace octavo
