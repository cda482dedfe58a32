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
  explicit OCTAVO_INLINE Narrower(Grid grid)
      : high_(splat(bounds_of(grid).high)), low_(splat_byte(static_cast<uint8_t>(grid.low))), zero_(grid.zero) {}

  [[nodiscard]] OCTAVO_INLINE I32 round(F32 levels) const { return round_for_narrowing(min(high_, levels)); }
  [[nodiscard]] OCTAVO_INLINE I32 bytes(const I32 (&rounded)[4]) const {
    return max_bytes(narrow(rounded[0], rounded[1], rounded[2], rounded[3], zero_), low_);
  }

 private:
  F32 high_;
  I32 low_;
  int zero_;
};

struct CodeFinish {
  const Epilogue& epilogue;
  bool applies = false;
  const Step* residual = nullptr;
  float inverse_scale = 1;  // From a value to levels of the first grid.
  Bounds first{};
  float own_factor = 0, residual_factor = 0;  // From levels of each summand to levels of the output.

  CodeFinish(const Epilogue& e, bool allowed) : epilogue(e) {
    if (!allowed || e.store != Store::kCodes) return;
    if (e.step_count == 0) {
      applies = true;
      inverse_scale = 1 / e.grid.scale;
    } else if (e.step_count == 2 && e.steps[0].kind == StepKind::kRound && e.steps[1].kind == StepKind::kAddCodes) {
      applies = true;
      residual = &e.steps[1];
      inverse_scale = 1 / e.steps[0].grid.scale;
      first = bounds_of(e.steps[0].grid);
      own_factor = e.steps[0].grid.scale / e.grid.scale;
      residual_factor = residual->grid.scale / e.grid.scale;
    }
  }

  template <int Rows>
  OCTAVO_INLINE void prefetch(Index row, Index column) const {
    const auto* out = element(static_cast<const uint8_t*>(epilogue.out), epilogue.stride, row, column);
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { prefetch_to_l1(out + r * epilogue.stride); }
    if (!residual) return;
    const auto* other = element(static_cast<const uint8_t*>(residual->operand), residual->stride, row, column);
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) { prefetch_to_l1(other + r * residual->stride); }
  }

  // `y` is in levels of the first grid. If `MayEndEarly`, more vectors than the last may be partial or empty.
  template <bool MayEndEarly = false, int Rows, int Vecs>
  OCTAVO_INLINE void finish(F32 (&y)[Rows][Vecs], const Strip& strip, Index row) const {
    if (residual) {
      const Index stride = residual->stride;
      const auto* other = element(static_cast<const uint8_t*>(residual->operand), stride, row, strip.column);
      OCTAVO_FOR_TILE (r, v) {
        const int lanes = MayEndEarly ? greater(0, strip.columns<Vecs>() - v * kLanes) : strip.lanes<Vecs>(v);
        const I32 codes = load_codes(other + r * stride + v * kLanes, lanes);
        const F32 summand = levels_of(codes, residual->grid.zero) * splat(residual_factor);
        y[r][v] = fma(nearest_as_float(y[r][v], first), splat(own_factor), summand);
      }
    }
    const Index stride = epilogue.stride;
    const int columns = strip.columns<Vecs>();
    uint8_t* out = element(static_cast<uint8_t*>(epilogue.out), stride, row, strip.column);
    if (Vecs <= 2 && columns == Vecs * kLanes) {
      store_rows<kMostVecs / Vecs>(y, out, Vecs * kLanes);
    } else if (Vecs > 2 && (kParts > 1 || Vecs == kMostVecs) && columns == Vecs * kLanes) {
      store_rows<1>(y, out, Vecs * kLanes);
    } else {
      store_rows<1>(y, out, columns);
    }
  }

  // Call once `finish` has covered these results. Tiles are often too narrow to fill the vectors of a look-up.
  OCTAVO_INLINE void apply_table(Index row, Index rows, Index column, Index columns) const {
    if (!applies || !epilogue.table) return;
    uint8_t* out = element(static_cast<uint8_t*>(epilogue.out), epilogue.stride, row, column);
    look_up_codes(out, epilogue.stride, rows, columns, epilogue.table, out, epilogue.stride);
  }

 private:
  // Narrowing takes four vectors, which `Together` short rows fill between them.
  template <int Together, int Rows, int Vecs>
  OCTAVO_INLINE void store_rows(F32 (&y)[Rows][Vecs], uint8_t* out, int columns) const {
    const Index stride = epilogue.stride;
    const Narrower narrower(epilogue.grid);
    OCTAVO_UNROLL for (int first_row = 0; first_row < Rows; first_row += Together) {
      const int rows = lesser(Together, Rows - first_row);
      I32 codes[kMostVecs];
      OCTAVO_UNROLL for (int i = 0; i < kMostVecs; ++i) {
        codes[i] = i < rows * Vecs ? narrower.round(y[(first_row + i / Vecs) % Rows][i % Vecs]) : codes[0];
      }
      const I32 bytes = narrower.bytes(codes);
      if constexpr (Together == 1) {
        store_bytes(out + first_row * stride, bytes, columns);
      } else {
        OCTAVO_UNROLL for (int r = 0; r < rows; ++r) {
          __builtin_memcpy(out + (first_row + r) * stride, reinterpret_cast<const char*>(&bytes) + r * Vecs * kLanes,
                           size_t{Vecs} * kLanes);
        }
      }
    }
  }
};

}  // namespace
}  // namespace octavo
