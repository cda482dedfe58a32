// The sum or the product of two 8-bit tensors.
#pragma once

#include "kernels/gemm/requantize.h"

namespace octavo {
namespace {

OCTAVO_INLINE F32 levels_at(const CodeOperand& operand, Index row, Index column, int count) {
  const uint8_t* codes = operand.codes + row * operand.stride;
  return levels_of(operand.repeats ? splat_int(*codes) : load_codes(codes + column, count), operand.zero);
}

// With the output's scale folded into the factors, the result is within one code of what a division would give.
template <bool Multiply, bool Repeats>
void combine_to_codes(CodeOperand a, CodeOperand b, const Epilogue& epilogue, Index rows, Index columns) {
  if constexpr (!Repeats) a.repeats = b.repeats = false;
  const Grid grid = epilogue.grid;
  const F32 a_factor = splat(a.scale / grid.scale), b_factor = splat(Multiply ? b.scale : b.scale / grid.scale);
  const uint8_t* table = epilogue.table;
  for (Index row = 0; row < rows; ++row) {
    uint8_t* out = static_cast<uint8_t*>(epilogue.out) + row * epilogue.stride;
    for_pieces<kVectorBytes>(columns, [&](Index start, int count) OCTAVO_ALWAYS {
      const I32 codes = encode(count, grid, [&](int offset, int left) OCTAVO_ALWAYS {
        const F32 x = levels_at(a, row, start + offset, left), y = levels_at(b, row, start + offset, left) * b_factor;
        return Multiply ? x * a_factor * y : fma(x, a_factor, y);
      });
      store_bytes(out + start, table ? look_up(table, codes) : codes, count);
    });
  }
}

// A product that is rounded and added to a third tensor, as a gate with a shortcut is.
void multiply_and_add(CodeOperand a, CodeOperand b, const CodeFinish& given, Index rows, Index columns) {
  const CodeFinish finish = given;
  const F32 factor = splat(a.scale * b.scale * finish.inverse_scale);
  for (Index row = 0; row < rows; ++row) {
    for_pieces<kVectorBytes>(columns, [&](Index start, int count) OCTAVO_ALWAYS {
      F32 y[1][kMostVecs];
      OCTAVO_UNROLL for (int v = 0; v < kMostVecs; ++v) {
        const int at = v * kLanes, left = count - at;
        y[0][v] =
            left > 0 ? levels_at(a, row, start + at, left) * levels_at(b, row, start + at, left) * factor : splat(0);
      }
      finish.finish<true>(y, {row, 1, start, count - (kMostVecs - 1) * kLanes}, row);
    });
  }
  finish.apply_table(0, rows, 0, columns);
}

void combine(const CodeOperand& a, const CodeOperand& b, bool multiply, bool folds_scales, const Epilogue& epilogue,
             Index rows, Index columns) {
  if (const CodeFinish finish(epilogue, multiply && folds_scales); finish.residual)
    return multiply_and_add(a, b, finish, rows, columns);
  if (epilogue.store == Store::kCodes && epilogue.step_count == 0) {
    const auto sum = a.repeats || b.repeats ? combine_to_codes<false, true> : combine_to_codes<false, false>;
    const auto product = a.repeats || b.repeats ? combine_to_codes<true, true> : combine_to_codes<true, false>;
    return (multiply ? product : sum)(a, b, epilogue, rows, columns);
  }
  constexpr int kChunk = 512;
  alignas(64) float values[kChunk];
  for (Index row = 0; row < rows; ++row) {
    for (Index start = 0; start < columns; start += kChunk) {
      const int size = up_to(columns - start, kChunk);
      for_pieces<kLanes>(size, [&](Index at, int count) OCTAVO_ALWAYS {
        const F32 x = levels_at(a, row, start + at, count) * splat(a.scale),
                  y = levels_at(b, row, start + at, count) * splat(b.scale);
        store(values + at, multiply ? x * y : x + y);
      });
      run_epilogue(epilogue, {values, kChunk, row, start, 1, size});
    }
  }
}

}  // namespace
}  // namespace octavo
