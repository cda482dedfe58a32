// Decides whether a convolution is faster by Winograd's algorithm, and runs it that way. The sums are the same as the
// direct ones, so the choice may depend on the CPU, on the image's size and on the memory that is left.
#pragma once

#include "ops/conv/patches.h"
#include "ops/core/node_epilogue.h"
#include "ops/linear/int8_weights.h"

namespace octavo {

class Winograd {
 public:
  // What the layer's transformed weights would take, if some image could use them.
  static Index most_prepared_bytes(const Filter& filter, const KernelTable& kernels);

  // `grids` is 1 if the input's samples share a grid, and otherwise their number.
  Winograd(Call& call, const Filter& filter, const ImageShape& result, Index grids)
      : call_(call), filter_(filter), result_(result), grids_(grids) {}

  // Takes the fastest form whose weights the host will keep. False if the direct way is faster, or there is none.
  [[nodiscard]] bool choose(const Int8Weights& weights);
  // How far the last squares read beyond the padded image.
  [[nodiscard]] Index overhang_bytes() const;
  void run(const Patches& patches, const Int8Weights& weights, const BoundEpilogue& output) const;

 private:
  // The squares along one axis. With a dilation, that many squares interleave.
  struct Axis {
    Index size, results, dilation;

    [[nodiscard]] Index squares() const;
    [[nodiscard]] Index start(Index square) const { return square / dilation * results * dilation + square % dilation; }
    [[nodiscard]] int inside(Index start) const {
      return static_cast<int>(min_of(results, ceil_div(size - start, dilation)));
    }
  };
  struct Cut {
    Index down;     // Tasks that divide the squares of one grid.
    Index columns;  // Of a task.
    Index squares;  // That a task takes at a time.
  };

  [[nodiscard]] Axis axis(int which, int lines) const;
  [[nodiscard]] Index squares_per_grid(int lines) const;
  [[nodiscard]] bool prepare(int lines, const Int8Weights& weights);
  [[nodiscard]] Cut cut() const;
  void locate(const ImageShape& padded, Index first, Index count, Square* squares) const;

  Call& call_;
  const Filter& filter_;
  const ImageShape result_;
  const Index grids_;
  WinogradLayer layer_{};
  const int32_t* weights_ = nullptr;
};

}  // namespace octavo
