// The 8-bit chains that stay in registers: quantize, or round, add another 8-bit tensor and quantize.
//
// The first grid's scale is folded into the columns' factors, so a value that lies within a float's rounding of a tie
// can land on the code next to the one that a division would give.
#pragma once

#include "kernels/tile.h"

namespace octavo {
namespace {

struct CodeFinish {
  const Epilogue& epilogue;
  bool applies = false;
  const Step* residual = nullptr;
  float to_steps = 1;  // From a value to steps of the first grid.
  Bounds first{}, last{};
  float own_factor = 0, residual_factor = 0;  // From steps of each summand to steps of the output.

  CodeFinish(const Epilogue& e, bool allowed) : epilogue(e) {
    if (!allowed || e.store != Store::kCodes) return;
    last = bounds_of(e.grid);
    if (e.step_count == 0) {
      applies = true;
      to_steps = 1 / e.grid.scale;
    } else if (e.step_count == 2 && e.steps[0].kind == StepKind::kRound && e.steps[1].kind == StepKind::kAddCodes) {
      applies = true;
      residual = &e.steps[1];
      to_steps = 1 / e.steps[0].grid.scale;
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

  // `y` is in steps of the first grid. If `MayEndEarly`, more vectors than the last may be partial or empty.
  template <bool MayEndEarly = false, int Rows, int Vecs>
  OCTAVO_INLINE void finish(F32 (&y)[Rows][Vecs], const Strip& strip, Index row) const {
    if (residual) {
      const Index stride = residual->stride;
      const auto* other = element(static_cast<const uint8_t*>(residual->operand), stride, row, strip.column);
      OCTAVO_FOR_TILE (r, v) {
        const int lanes = MayEndEarly ? greater(0, strip.columns<Vecs>() - v * kLanes) : strip.lanes<Vecs>(v);
        const I32 codes = load_codes(other + r * stride + v * kLanes, lanes);
        const F32 summand = steps_from_zero(codes, residual->grid.zero) * splat(residual_factor);
        y[r][v] = fma(nearest_as_float(y[r][v], first), splat(own_factor), summand);
      }
    }
    const Index stride = epilogue.stride;
    const F32 high = splat(last.high);
    const I32 low = splat_byte(static_cast<uint8_t>(epilogue.grid.low));
    const int zero = epilogue.grid.zero, columns = strip.columns<Vecs>();
    const uint8_t* table = epilogue.table;
    uint8_t* out = element(static_cast<uint8_t*>(epilogue.out), stride, row, strip.column);
    OCTAVO_UNROLL for (int r = 0; r < Rows; ++r) {
      I32 codes[kMostVecs];
      OCTAVO_UNROLL for (int v = 0; v < kMostVecs; ++v) {
        codes[v] = v < Vecs ? round_for_narrowing(min(high, y[r][v % Vecs])) : codes[0];
      }
      const I32 bytes = max_bytes(narrow(codes[0], codes[1], codes[2], codes[3], zero), low);
      if ((kParts > 1 || Vecs == kMostVecs) && columns == Vecs * kLanes) {
        store_bytes(out + r * stride, bytes, Vecs * kLanes);
      } else {
        store_bytes(out + r * stride, bytes, columns);
      }
    }
    if (table) look_up_codes(out, stride, Rows, columns, table, out, stride);
  }
};

}  // namespace
}  // namespace octavo
