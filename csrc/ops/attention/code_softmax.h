// Softmax along rows of unsigned codes. It needs no zero point, since a shift changes nothing.
#pragma once

#include "ops/core/operator.h"

namespace octavo {

class CodeSoftmax {
 public:
  CodeSoftmax(Index width, float scale)
      : width_(width),
        stride_(round_up(width, kPanel)),
        together_(min_of(kMostRows, ceil_div(kFloatsInL1, stride_))),
        scale_(scale) {}

  // How many rows it takes at a time, and the floats that it needs for them.
  [[nodiscard]] Index together() const { return together_; }
  [[nodiscard]] Index scratch() const { return together_ * stride_; }

  // `epilogue_at(row)` finishes each row.
  template <class EpilogueAt>
  void run(const KernelTable& kernels, const uint8_t* codes, Index codes_stride, Index rows, float* values,
           const EpilogueAt& epilogue_at) const {
    for (Index first = 0; first < rows; first += together_) {
      const Index count = min_of(together_, rows - first);
      for (Index row = 0; row < count; ++row)
        kernels.dequantize(codes + (first + row) * codes_stride, width_, {1, 0, 0, 255}, 0, values + row * stride_);
      float greatest[kMostRows], totals[kMostRows];
      SoftmaxChunk chunk{};
      chunk.scores = values;
      chunk.stride = stride_;
      chunk.keys = chunk.visible = width_;
      chunk.scale = scale_;
      chunk.first = true;
      chunk.greatest = greatest;
      chunk.total = totals;
      kernels.softmax_chunk(chunk, count);
      kernels.divide_rows(values, stride_, totals, count, width_, values, stride_);
      for (Index row = 0; row < count; ++row)
        kernels.finish_row(values + row * stride_, width_, epilogue_at(first + row));
    }
  }

 private:
  static constexpr Index kMostRows = 24, kFloatsInL1 = 4096;
  Index width_, stride_, together_;
  float scale_;
};

}  // namespace octavo
