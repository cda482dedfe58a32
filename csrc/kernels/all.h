// Every kernel, for the ISA whose vector layer was included first.
#pragma once

#include "kernels/attention/attend_words.h"
#include "kernels/attention/few_queries.h"
#include "kernels/attention/move_tokens.h"
#include "kernels/gemm/block_gemm.h"
#include "kernels/gemm/float_gemm.h"
#include "kernels/gemm/int8_gemm.h"
#include "kernels/gemm/peak.h"
#include "kernels/image/depthwise.h"
#include "kernels/image/float_depthwise.h"
#include "kernels/image/resample.h"
#include "kernels/quantize/block_codes.h"
#include "kernels/quantize/dynamic_codes.h"
#include "kernels/quantize/outliers.h"
#include "kernels/quantize/planes.h"
#include "kernels/recurrent/cells.h"
#include "kernels/rowwise/combine.h"
#include "kernels/rowwise/norm.h"
#include "kernels/rowwise/softmax.h"
#ifdef OCTAVO_MULTIPLIES_PAIRS
#include "kernels/winograd/convolve.h"
#endif

namespace octavo {
namespace {

consteval KernelTable make_table(const char* name) {
  return {
      .name = name,
      .prepares_rows = kPreparesRows,
      .widens_blocks = kPreparesRows,
      .tile_rows = full_rows(kTileSums, kTileWidth),
      .int8_gemm = int8_gemm,
#ifdef OCTAVO_MULTIPLIES_BYTES
      .screen_weights = screen_weights,
#else
      .screen_weights = nullptr,
#endif
#ifdef OCTAVO_MULTIPLIES_PAIRS
      .winograd = kWinogradKernels,
#else
      .winograd = {},
#endif
      .sum_rows = sum_rows,
      .pack_int8 = pack_int8,
      .block_gemm = block_gemm,
      .dequantize_blocks = dequantize_blocks,
      .depthwise = depthwise,
      .float_depthwise = float_depthwise,
      .float_gemm = float_gemm,
      .pack_float = pack_float,
      .quantize = quantize,
      .dequantize = dequantize,
      .copy_codes = copy_codes,
      .look_up_codes = look_up_codes,
      .quantize_planes = quantize_planes,
      .dequantize_planes = dequantize_planes,
      .find_range = find_range,
      .fit_grid = fit_grid,
      .quantize_fitted = quantize_fitted,
      .quantize_rows = quantize_rows,
      .quantize_blocks = quantize_blocks,
      .take_outliers = take_outliers,
      .add_outliers = add_outliers,
      .combine = combine,
      .mix_runs = mix_runs,
      .greatest_of_runs = greatest_of_runs,
      .finish_row = finish_row,
      .norm_rows = norm_rows,
      .moments = moments,
      .standardize = standardize,
      .softmax_chunk = softmax_chunk,
      .softmax_columns = softmax_columns,
      .round_keys = round_keys,
      .attend_words = attend_words,
      .score_few = score_few,
      .weigh_few = weigh_few,
      .rotate_rows = rotate_rows,
      .to_float16 = to_float16,
      .from_float16 = from_float16,
      .update_cell = update_cell,
      .divide_rows = divide_rows,
      .int8_peak = int8_peak,
      .float_peak = float_peak,
  };
}

}  // namespace
}  // namespace octavo
