// Everything that `ops` knows about the kernels: their arguments, and one table of functions for each ISA.
//
// Kernels do not validate, allocate or start threads. Strides count elements. Plain data only, since the units that
// include this file are compiled for different CPUs.
#pragma once

#include "kernels/attention/arguments.h"
#include "kernels/epilogue/epilogue.h"
#include "kernels/recurrent/arguments.h"

namespace octavo {

// Weights are packed in panels of 16 columns, padded with zeros:
//   int8   [columns / 16][depth / 4][16][4]
//   float  [columns / 16][depth][16]
// Every array with one value for each column is padded to whole panels too.

// The unsigned left side of an integer product. A row is `segments` runs of `depth` bytes, one for each tap of a
// convolution. Each run must be readable up to a multiple of 4 bytes.
struct CodeRows {
  const uint8_t* codes;
  Index stride;
  const Index* row_offsets;  // If not null, where each row starts, in place of `stride`.
  const Index* segment_offsets;
  Index segments;
  Index depth;
};

// result = scale[row] * column_scales[column] * sum((code - zero[row]) * (weight - column_zeros[column])) + bias
struct Int8Product {
  CodeRows left;
  float scale;
  int zero;
  const float* row_scales;   // If not null, in place of `scale`.
  const uint8_t* row_zeros;  // If not null, in place of `zero`.
  const int32_t* row_sums;   // Of the codes. Null unless there are `column_zeros`.
  const int8_t* weights;
  const void* weights_end;  // Prefetching stops here. Null turns it off.
  const float* column_scales;
  const int32_t* column_sums;   // Of weight - zero.
  const int32_t* column_zeros;  // May be null.
  const float* bias;            // May be null.
  const int32_t* risks;         // What `screen_weights` found, from the first panel on. May be null.
};

// For each panel, `screen_weights` writes how many of its quads could saturate vpmaddubsw, or -1 if that is too many,
// and then their indices. That takes `screen_size` numbers for each panel.
constexpr Index kQuadsForEachRisk = 16, kSpareRisks = 2;
// Always inlined, since the units must share no function, even in an unoptimized build.
__attribute__((always_inline)) constexpr Index screen_size(Index quads) {
  return 1 + quads / kQuadsForEachRisk + kSpareRisks;
}

// Winograd's algorithm computes a convolution in squares of 4 x 4 results, or of 1 x 4. kernels/winograd explains it.
// A window larger than 3 x 3, or than 1 x 3, is cut into segments of that size.
struct WinogradLayer {
  int lines;  // Of a square: 4 or 1.
  Index segments_down, segments_across, channels;
};

// Tap (y, x) of the window starts at depth y * line_depth + x * tap_depth of the packed int8 weights.
struct PackedWindow {
  const int8_t* weights;
  Index panels, quads;
  Index height, width, line_depth, tap_depth;
};

struct Square {
  Index offset;      // Of its first code.
  Index row;         // Of its first result.
  int lines, width;  // How many of its results lie inside the image.
};

// The codes that lie under a whole square must be readable, and 64 bytes more, even if only a part of it is inside the
// image.
struct WinogradProduct {
  WinogradLayer layer;
  const uint8_t* codes;
  Index line_stride, pixel_stride;  // Between the codes of adjacent taps.
  Index line_rows, pixel_rows;      // Between a square's adjacent results, in rows of the output.
  const int32_t* weights;           // Pairs of 16 bits: [panels][points][segments][ceil(channels / 2)][16]
  const void* weights_end;          // Prefetching stops here.
  void* scratch;                    // Of `scratch_bytes`.
};

// Times, in units of one multiply-add of `int8_gemm`.
struct WinogradCosts {
  float product;       // For each multiply-add.
  float input;         // For each transformed code.
  float output;        // For each sum that is transformed back.
  float weight_byte;   // For each byte of weights that comes from a far cache or from memory.
  float direct_input;  // For each code of a patch that `int8_gemm` scans or copies.
};

// The functions are null where Winograd's algorithm would gain nothing.
struct WinogradKernels {
  WinogradCosts costs;
  Index tile_squares, tile_columns;
  Index register_channels;  // How many it transforms at a time.
  // False if some sum could be too large to come out exactly.
  bool (*transform_weights)(const WinogradLayer&, const PackedWindow&, int32_t* transformed);
  Index (*scratch_bytes)(const WinogradLayer&, Index squares);
  // Gives the same bits as `int8_gemm`. Of `terms`, it reads neither `left` nor `weights`, and rows must share a grid.
  void (*convolve)(const WinogradProduct&, const Int8Product& terms, const Epilogue&, const Square*, Index squares,
                   Index columns);
};

// Unsigned codes with a grid for each block of 16, 32 or 64. The code at offset i belongs to grid i / block.
struct BlockGrids {
  Index block;
  float* scales;
  int32_t* zeros;
  int32_t* sums;  // Of code - zero. Null unless 8-bit weights have zero points, or one row meets 4-bit weights.
  // If not 0, there are two more copies, widened to 16 bits: the even codes at this offset, and the odd ones at twice
  // it. A table that `widens_blocks` needs them to multiply more than kDecodeRows rows by 8-bit weights.
  Index plane;
};

// Weights with a scale and a zero point for each column and each `block` of the depth:
//   8 bits  as int8 weights are
//   4 bits  [columns / 16][depth / 8][16][4] unsigned, with two consecutive quads in the low and the high nibbles
// Scales and zeros are [columns / 16][blocks][16].
struct BlockWeights {
  int bits;
  Index depth;  // A multiple of the activations' block, as `block` is.
  Index block;
  const uint8_t* codes;
  const float* scales;
  const uint8_t* zeros;   // 8-bit ones are stored plus 128. Null means the middle of the range.
  const void* codes_end;  // Prefetching stops here.
};

// result = bias + the sum over blocks, in order, of both scales * sum((code - zero) * (weight - zero))
struct BlockProduct {
  CodeRows left;  // Rows and segments start at whole blocks.
  BlockGrids grids;
  BlockWeights weights;
  const float* bias;  // May be null.
  void* scratch;      // kBlockScratch * depth bytes, into which the weights are unpacked.
};
// Up to this many rows need no scratch: with 8-bit weights, and with 4-bit ones.
constexpr Index kDecodeRows = 8, kNibbleRows = 2;
constexpr Index kBlockScratch = 96;

// A value that was taken out of a row, and where along the depth it stood.
struct Outlier {
  int32_t place;
  float value;
};
constexpr Index kMostOutliers = 32;  // In one row.

// A depthwise convolution on lines of pixels, each line taken as one flat run of bytes:
//   result[row][i] = scale * channel_scales[c] * sum over taps((codes[row * stride + offset + i] - zero) * (weight -
//   channel_zeros[c])) + bias[c]
// with c = i % channels. Each array for channels repeats its start, up to channels + kChannelWrap values, so that a
// vector can begin at any channel. Lines must be readable up to a multiple of 64 bytes.
struct DepthwiseProduct {
  const uint8_t* codes;
  Index stride;
  const Index* tap_offsets;  // Padded to whole quads.
  Index taps, channels;
  int vertical_stride;  // 0 unless the window is 3 x 3, with no dilation down the image.
  float scale;
  int zero;
  const int8_t* weights;  // [taps / 4][channels + kChannelWrap][4]
  const float* channel_scales;
  const int32_t* channel_sums;   // What `zero` multiplies. Each channel's own zero point may be folded in.
  const int32_t* weight_sums;    // Of weight - channel_zeros, with nothing folded in.
  const int32_t* channel_zeros;  // May be null.
  const float* bias;             // May be null.
};

// A depthwise convolution of floats, for pixels whose windows have the same taps inside the image. `x` and `weights`
// point at the first of those taps. The weights are a float matrix of taps by channels, packed in panels.
struct FloatDepthwise {
  const float* x;
  Index pixel_stride, line_stride, tap_stride;  // In `x`: to the next result's window, and within a window.
  Index lines, taps;                            // Down and across.
  const float* weights;
  Index window_width, panel_stride;
  const float* bias;  // May be null.
};

// Which lines of an image make one line of a pooled or resized result, or which pixels make one pixel. The kernels call
// either a run.
struct Taps {
  Index first, stride, count;  // In runs. `count` is at least 1.
  float first_weight, other_weight;
};

// Runs of `width` floats, or of unsigned codes, which start `stride` elements apart.
struct Runs {
  const void* data;
  Index width, stride;
  bool are_codes;
  int zero;
};

// Codes for an elementwise operation. Along a row they advance, or one of them is repeated.
struct CodeOperand {
  const uint8_t* codes;
  Index stride;
  bool repeats;
  float scale;
  int zero;
};

// Element (k, column) of the right side is at right[column / 16 * panel_stride + k * right_stride + column % 16],
// which describes both packed weights and a plain matrix. Whole panels must be readable.
struct FloatProduct {
  const float* left;
  Index left_stride;
  const float* right;
  Index right_stride, panel_stride;
  Index depth;
  const float* bias = nullptr;
  const void* right_end = nullptr;  // If not null, packed panels are prefetched up to here.
  bool results_in_cache = false;
};
constexpr Index kShallowDepth = 64;  // Up to here, a call writes its results row by row.

// Element (k, column) of a matrix to pack is at data[k * depth_stride + column * column_stride].
struct Unpacked {
  const void* data;
  Index depth, columns;
  Index depth_stride, column_stride;
};

// The least and the greatest value, widened to include 0. A NaN turns up in one of them.
struct Range {
  float low, high;
};

// y = (x + residual - mean) / (sqrt(squares / divisor + inner_epsilon) + outer_epsilon) * gain + bias
struct RowNorm {
  const float* x;
  const float* residual;  // May be null.
  const float* gain;      // May be null.
  const float* bias;      // May be null.
  float* sum;             // Receives x + residual. Required with a residual; it may be `y`.
  float* y;
  Index width;
  bool centered;  // If not, the mean is taken as 0.
  float divisor, inner_epsilon, outer_epsilon;
};

// Sums of (x - pivot) and of its square. The pivot lies near the mean, so that nothing cancels.
struct Moments {
  float pivot, sum, squares;
};

// y = (x - mean) * factor + shift
struct Standard {
  float mean, factor, shift;
};

// One chunk of keys in a softmax that is computed chunk by chunk. Scores become exp(score - greatest so far).
struct SoftmaxChunk {
  float* scores;  // Rows are padded to whole panels.
  Index stride, keys;
  float scale;
  const float* bias;    // Added to the scaled scores. May be null.
  const uint8_t* mask;  // Booleans that choose between a score and `fill`. May be null.
  Index bias_stride, mask_stride;
  float fill;
  bool fills_where_true;
  bool fills_first;               // Before the bias is added, rather than after.
  Index visible, visible_growth;  // Row r sees its first visible + r * visible_growth keys.
  bool first;                     // If not, the arrays below hold the state after the earlier chunks.
  float* greatest;                // One for each row.
  float* total;                   // One for each row.
  float* context;                 // Weighted values so far: rows of `context_stride`, rescaled with the total.
  Index context_stride;           // A multiple of 16.
};

struct KernelTable {
  const char* name;
  bool prepares_rows;  // Each call of `int8_gemm` first scans or copies its rows, so wide calls are faster.
  bool widens_blocks;  // `block_gemm` needs the `plane` of BlockGrids.
  Index tile_rows;     // Of the widest tile of `int8_gemm` and `float_gemm`.

  void (*int8_gemm)(const Int8Product&, const Epilogue&, Index rows, Index columns);
  // Null unless `int8_gemm` can use its result.
  void (*screen_weights)(const int8_t* packed, Index panels, Index quads, int32_t* risks);
  WinogradKernels winograd;
  void (*sum_rows)(const CodeRows&, Index rows, int32_t* sums);
  // Flips the top bit of unsigned weights. `sums` receives each column's sum of the packed bytes.
  void (*pack_int8)(const Unpacked&, bool is_unsigned, int8_t* packed, int32_t* sums);
  void (*block_gemm)(const BlockProduct&, const Epilogue&, Index rows, Index columns);
  // As packed float weights.
  void (*dequantize_blocks)(const BlockWeights&, Index panels, float* packed);
  void (*depthwise)(const DepthwiseProduct&, const Epilogue&, Index rows, Index columns);
  void (*float_depthwise)(const FloatDepthwise&, const Epilogue&, Index pixels, Index channels);
  void (*float_gemm)(const FloatProduct&, const Epilogue&, Index rows, Index columns);
  void (*pack_float)(const Unpacked&, float* packed);

  // These follow ONNX's operators bit for bit. `flip` is 0x80 for signed codes and 0 for unsigned ones.
  void (*quantize)(const float* x, Index count, Grid, uint8_t flip, uint8_t* codes);
  void (*dequantize)(const uint8_t* codes, Index count, Grid, uint8_t flip, float* y);
  void (*copy_codes)(const uint8_t* from, Index from_stride, Index rows, Index width, uint8_t flip, uint8_t* to,
                     Index to_stride);
  void (*look_up_codes)(const uint8_t* from, Index from_stride, Index rows, Index width, const uint8_t* table,
                        uint8_t* to, Index to_stride);
  // Between planes of floats, `plane_stride` apart, and pixels of unsigned codes.
  void (*quantize_planes)(const float* x, Index plane_stride, Index channels, Index pixels, Grid, uint8_t* codes);
  void (*dequantize_planes)(const uint8_t* codes, Index channels, Index pixels, Grid, float* y, Index plane_stride);
  Range (*find_range)(const float* x, Index count);
  Grid (*fit_grid)(Range);
  // `quantize`, but quicker, for values within the range that the grid was fitted to.
  void (*quantize_fitted)(const float* x, Index count, Grid, uint8_t* codes);
  // Dynamic quantization of each row by itself.
  void (*quantize_rows)(const float* x, Index rows, Index width, uint8_t* codes, Index codes_stride, float* scales,
                        uint8_t* zeros);
  // The last block is filled up with zeros. The arrays of `grids` start at the first block.
  void (*quantize_blocks)(const float* x, Index count, uint8_t* codes, const BlockGrids& grids);
  // Returns how many outliers a row has, up to `most`. If it has any, `rest` is the row with zeros in their place.
  Index (*take_outliers)(const float* x, Index width, float ratio, Index most, Outlier* outliers, float* rest);
  // Adds each outlier times its row of the weights to `y`, in order. The depth need only be a multiple of a quad.
  void (*add_outliers)(const BlockWeights&, const Outlier* outliers, Index count, float* y, Index columns);

  // The sum or the product of two operands. With `folds_scales`, a product whose epilogue rounds it and adds codes is
  // multiplied by the reciprocals of those grids' scales, and not divided by the scales.
  void (*combine)(const CodeOperand& a, const CodeOperand& b, bool multiply, bool folds_scales, const Epilogue&,
                  Index rows, Index columns);
  // Each of the `count` Taps gives one run of `out`: the weighted sum of its source runs as floats, or their greatest
  // in the source's type.
  void (*mix_runs)(const Runs&, const Taps*, Index count, float* out);
  void (*greatest_of_runs)(const Runs&, const Taps*, Index count, void* out);
  // Runs the epilogue on one row, which it overwrites. The row must be padded to whole vectors.
  void (*finish_row)(float* values, Index count, const Epilogue&);

  void (*norm_rows)(const RowNorm&, Index rows);
  Moments (*moments)(const float* x, Index count);
  // Runs the epilogue on the standardized values, as one row. Meanwhile it fetches those that lie `ahead` of them.
  // No step may read an operand.
  void (*standardize)(const float* x, Index count, Standard, Index ahead, const Epilogue&);
  void (*softmax_chunk)(const SoftmaxChunk&, Index rows);
  // Replaces each column by its softmax. `columns` is also the stride, and is a multiple of 16.
  void (*softmax_columns)(float* values, Index rows, Index columns);
  void (*round_keys)(const TokenRows& keys, const TokenRows& values, const WordKeys&);
  void (*attend_words)(const WordAttention&);
  // out[row][token] = left[row] . token
  void (*score_few)(const FewRows&);
  // out[row] += the sum over tokens, in order, of left[row][token] * token
  void (*weigh_few)(const FewRows&);
  // The rows are dense, and `y` may be `x`.
  void (*rotate_rows)(const Rotation&, const float* x, Index rows, Index depth, float* y);
  // Rounds to the nearest finite value.
  void (*to_float16)(const float* x, Index count, uint16_t* y);
  void (*from_float16)(const uint16_t* x, Index count, float* y);
  void (*update_cell)(const CellUpdate&);
  // y = x * (1 / divisor) for each row.
  void (*divide_rows)(const float* x, Index x_stride, const float* divisors, Index rows, Index width, float* y,
                      Index y_stride);

  // Multiply-adds with nothing else to do, to measure the core's limit. They return the operations performed.
  double (*int8_peak)(Index rounds);
  double (*float_peak)(Index rounds);
};

// What a unit exports if it improves on only a few of another's kernels, and so need not compile the rest again.
struct KernelPatch {
  const char* name;
  const KernelTable* base;
  void (*apply)(KernelTable& copy_of_base);  // Compiled for the unit's CPU, like its kernels.
};

}  // namespace octavo
