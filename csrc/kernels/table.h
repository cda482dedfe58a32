// Everything that `ops` knows about the kernels: their arguments, and one table of functions for each ISA.
//
// Kernels do not validate, allocate or start threads. Strides count elements. Plain data only, since the units that
// include this file are compiled for different CPUs.
#pragma once

#include "kernels/epilogue.h"

namespace octavo {

// Weights are packed in panels of 16 columns, padded with zeros:
//   int8   [columns / 16][depth / 4][16][4]
//   float  [columns / 16][depth][16]
// Every array with one value for each column is padded to whole panels too.
constexpr int kPanel = 16;
constexpr int kQuad = 4;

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
  const float* row_scales;   // These two replace `scale` and `zero`, unless both are null.
  const uint8_t* row_zeros;  //
  const int32_t* row_sums;   // Of the codes. Null unless there are `column_zeros`.
  const int8_t* weights;
  const float* column_scales;
  const int32_t* column_sums;   // Of weight - zero.
  const int32_t* column_zeros;  // May be null.
  const float* bias;            // May be null.
};

// Element (k, column) of the right side is at right[column / 16 * panel_stride + k * right_stride + column % 16],
// which describes both packed weights and a plain matrix. Whole panels must be readable.
struct FloatProduct {
  const float* left;
  Index left_stride;
  const float* right;
  Index right_stride, panel_stride;
  Index depth;
  const float* bias;  // May be null.
};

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

// One block of keys in a softmax that is computed block by block. Scores become exp(score - greatest so far).
struct SoftmaxBlock {
  float* scores;  // Rows are padded to whole panels.
  Index stride, keys;
  float scale;
  const float* bias;    // Added to the scaled scores. May be null.
  const uint8_t* mask;  // Booleans that choose between a score and `fill`. May be null.
  Index bias_stride, mask_stride;
  float fill;
  bool fills_where_true;
  bool fills_first;             // Before the bias is added, rather than after.
  Index visible, visible_step;  // Row r sees its first visible + r * visible_step keys.
  bool first;                   // If not, the arrays below hold the state after the earlier blocks.
  float* greatest;              // One for each row.
  float* total;                 // One for each row.
  float* context;               // Weighted values so far: rows of `context_stride`, rescaled with the total.
  Index context_stride;         // A multiple of 16.
};

struct KernelTable {
  const char* name;

  void (*int8_gemm)(const Int8Product&, const Epilogue&, Index rows, Index columns);
  void (*sum_rows)(const CodeRows&, Index rows, int32_t* sums);
  // Flips the top bit of unsigned weights. `sums` receives each column's sum of the packed bytes.
  void (*pack_int8)(const Unpacked&, bool is_unsigned, int8_t* packed, int32_t* sums);
  void (*float_gemm)(const FloatProduct&, const Epilogue&, Index rows, Index columns);
  void (*pack_float)(const Unpacked&, float* packed);

  // These follow ONNX's operators bit for bit. `flip` is 0x80 for signed codes and 0 for unsigned ones.
  void (*quantize)(const float* x, Index count, Grid, uint8_t flip, uint8_t* codes);
  void (*dequantize)(const uint8_t* codes, Index count, Grid, uint8_t flip, float* y);
  void (*copy_codes)(const uint8_t* from, Index from_stride, Index rows, Index width, uint8_t flip, uint8_t* to,
                     Index to_stride);
  Range (*find_range)(const float* x, Index count);
  Grid (*fit_grid)(Range);
  // Dynamic quantization of each row by itself.
  void (*quantize_rows)(const float* x, Index rows, Index width, uint8_t* codes, Index codes_stride, float* scales,
                        uint8_t* zeros);

  void (*norm_rows)(const RowNorm&, Index rows);
  Moments (*moments)(const float* x, Index count);
  // Runs the epilogue on (x - mean) * factor + shift, as one row.
  void (*standardize)(const float* x, Index count, float mean, float factor, float shift, const Epilogue&);
  void (*softmax_block)(const SoftmaxBlock&, Index rows);
  // y = x / divisor for each row.
  void (*divide_rows)(const float* x, Index x_stride, const float* divisors, Index rows, Index width, float* y,
                      Index y_stride);

  // Multiply-adds with nothing else to do, to measure the core's limit. They return the operations performed.
  double (*int8_peak)(Index rounds);
  double (*float_peak)(Index rounds);
};

}  // namespace octavo
