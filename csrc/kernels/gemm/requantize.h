// The 8-bit epilogues that stay in registers: quantize, or round, add another 8-bit tensor and quantize.
//
// The first grid's scale is folded into the columns' factors, so a value that lies within a float's rounding of a tie
// can land on the code next to the one that a division would give.
#pragma once

#include "kernels/gemm/tile.h"

namespace octavo {
namespace {

// From levels of a grid to its codes.
class Narrower {
 public:
  Narrower() = default;
  explicit Narrower(Grid grid)
      : high_(bounds_of(grid).high), low_(static_cast<int32_t>(grid.low * 0x01010101U)), zero_(grid.zero) {}

  [[nodiscard]] OCTAVO_INLINE I32 round(F32 levels) const { return round_for_narrowing(min(splat(high_), levels)); }
  [[nodiscard]] OCTAVO_INLINE I32 bytes(const I32 (&rounded)[4]) const {
    return max_bytes(narrow(rounded[0], rounded[1], rounded[2], rounded[3], zero_), splat_int(low_));
  }
#ifdef OCTAVO_ZIPS_SHORTS
  OCTAVO_INLINE void store_zipped(uint8_t* to, I32 rounded) const { store_zipped_codes(to, rounded, zero_, low_); }
#endif

 private:
  float high_ = 0;
  int32_t low_ = 0;  // In each byte.
  int zero_ = 0;
};

// It copies what it needs from the epilogue. A store of bytes may alias anything except a local variable, so a loop can
// keep these values in registers only if it has its own copy of this struct.
struct CodeFinish {
  bool applies = false;
  uint8_t* out = nullptr;
  Index stride = 0;
  const uint8_t* table = nullptr;
  Narrower narrower;
  float inverse_scale = 1;  // From a value to levels of the first grid.

  const uint8_t* residual = nullptr;
  Index residual_stride = 0;
  int residual_zero = 0;
  Bounds first{};
  float own_factor = 0, residual_factor = 0;  // From levels of each summand to levels of the output.

  CodeFinish(const Epilogue& e, bool allowed) {
    const bool adds =
        e.step_count == 2 && e.steps[0].kind == StepKind::kRound && e.steps[1].kind == StepKind::kAddCodes;
    applies = allowed && e.store == Store::kCodes && (e.step_count == 0 || adds);
    if (!applies) return;
    out = static_cast<uint8_t*>(e.out);
    stride = e.stride;
    table = e.table;
    narrower = Narrower(e.grid);
    inverse_scale = 1 / (adds ? e.steps[0].grid.scale : e.grid.scale);
    if (!adds) return;
    residual = static_cast<const uint8_t*>(e.steps[1].operand);
    residual_stride = e.steps[1].stride;
    residual_zero = e.steps[1].grid.zero;
    first = bounds_of(e.steps[0].grid);
    own_factor = e.steps[0].grid.scale / e.grid.scale;
    residual_factor = e.steps[1].grid.scale / e.grid.scale;
  }

  template <int Rows>
  OCTAVO_INLINE void prefetch(Index row, Index column) const {
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { prefetch_to_l1(element(out, stride, row + r, column)); }
    if (!residual) return;
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
      prefetch_to_l1(element(residual, residual_stride, row + r, column));
    }
  }

  // `y` is in levels of the first grid. If `MayEndEarly`, more vectors than the last may be partial or empty.
  template <bool MayEndEarly = false, int Rows, int Vecs>
  OCTAVO_INLINE void finish(F32 (&y)[Rows][Vecs], const Strip& strip, Index row) const {
    if (residual) {
      const uint8_t* other = element(residual, residual_stride, row, strip.column);
      OCTAVO_FOR_TILE (r, v) {
        const int lanes = MayEndEarly ? greater(0, strip.columns<Vecs>() - v * kLanes) : strip.lanes<Vecs>(v);
        const I32 codes = load_codes(other + r * residual_stride + v * kLanes, lanes);
        const F32 summand = levels_of(codes, residual_zero) * splat(residual_factor);
        y[r][v] = fma(nearest_as_float(y[r][v], first), splat(own_factor), summand);
      }
    }
    const int columns = strip.columns<Vecs>();
    uint8_t* to = element(out, stride, row, strip.column);
    if (Vecs <= 2 && columns == Vecs * kLanes) {
      store_rows<kMostVecs / Vecs>(y, to, Vecs * kLanes);
    } else if (Vecs > 2 && (kParts > 1 || Vecs == kMostVecs) && columns == Vecs * kLanes) {
      store_rows<1>(y, to, Vecs * kLanes);
    } else {
      store_rows<1>(y, to, columns);
    }
  }

  // Call once `finish` has covered these results. Tiles are often too narrow to fill the vectors of a look-up.
  OCTAVO_INLINE void apply_table(Index row, Index rows, Index column, Index columns) const {
    if (!table) return;
    uint8_t* to = element(out, stride, row, column);
    look_up_codes(to, stride, rows, columns, table, to, stride);
  }

 private:
  // Narrowing takes four vectors, which `Together` short rows fill between them.
  template <int Together, int Rows, int Vecs>
  OCTAVO_INLINE void store_rows(F32 (&y)[Rows][Vecs], uint8_t* to, int columns) const {
    OCTAVO_UNROLL for (int first_row = 0; first_row < Rows; first_row += Together) {
      const int rows = lesser(Together, Rows - first_row);
      I32 codes[kMostVecs];
      OCTAVO_UNROLL for (int i = 0; i < kMostVecs; ++i) {
        codes[i] = i < rows * Vecs ? narrower.round(y[(first_row + i / Vecs) % Rows][i % Vecs]) : codes[0];
      }
      const I32 bytes = narrower.bytes(codes);
      if constexpr (Together == 1) {
        store_bytes(to + first_row * stride, bytes, columns);
      } else if constexpr (Vecs * kLanes == OCTAVO_REGISTER_BYTES) {  // GCC would copy these through the stack.
        OCTAVO_UNROLL for (int r = 0; r < rows; ++r) { write(to + (first_row + r) * stride, bytes.part[r]); }
      } else {
        OCTAVO_UNROLL for (int r = 0; r < rows; ++r) {
          __builtin_memcpy(to + (first_row + r) * stride, reinterpret_cast<const char*>(&bytes) + r * Vecs * kLanes,
                           size_t{Vecs} * kLanes);
        }
      }
    }
  }
};

}  // namespace
}  // namespace octavo
