// The integer product of many rows on AMX.
//
// Sixteen quads of a packed panel already have the form of a matrix of weights. Four registers hold the sums of 32 rows
// and 32 columns, and two each the codes and the weights for 64 of the depth. Sums leave the registers only through
// memory, so they are staged in L1 and finished from there.
#pragma once

#include "kernels/gemm/int8_finish.h"
#include "kernels/gemm/int8_rows.h"
#include "simd/amx.h"

namespace octavo {
namespace {

// Up to 32 rows as AMX loads them: each is one run of bytes, and they are evenly spaced.
class MatrixCodes {
 public:
  static constexpr Index kMostRows = Index{2} * kMatrixRows;

  const uint8_t* codes = nullptr;
  Index stride = 0;
  // If the depth is no multiple of 64, a last product takes the last 64 of it, so as not to read past the weights.
  // These are its codes, with zeros for those that were counted already.
  alignas(64) uint8_t ends[kMostRows][kMatrixRowBytes];

  static bool can_take(const CodeRows& left) {
    return row_bytes(left) >= kMatrixRowBytes && (are_even(left) || row_bytes(left) <= kMostCopiedDepth);
  }

  void take(const CodeRows& left, Index row, Index rows) {
    const Index depth = row_bytes(left);
    codes = row_start(left, row) + left.segment_offsets[0];
    stride = left.stride;
    // Rows that straddle cache lines load at half the speed, and those a multiple of 1 KB apart share L1 sets.
    const bool loads_well = (reinterpret_cast<uintptr_t>(codes) | stride) % 64 == 0 && stride % 1024 != 0;
    if (!are_even(left) || (!loads_well && depth <= kMostCopiedDepth)) copy(left, row, rows);
    if (depth % kMatrixRowBytes == 0) return;
    const I32 counted = first_lanes(kLanes - static_cast<int>(depth % kMatrixRowBytes / kQuad));
    for (Index r = 0; r < rows; ++r) {
      const I32 last = load_words(codes + r * stride + depth - kMatrixRowBytes);
      store_words(ends[r], last ^ (last & counted));
    }
  }

 private:
  static constexpr Index kMostCopiedDepth = Index{9} * 1024;  // A 3 x 3 window of 1,024 channels: 290 KB of stack.

  static bool are_even(const CodeRows& left) { return !left.row_offsets && left.segments == 1; }

  // Each run's last vector spills over into what is written next.
  void copy(const CodeRows& left, Index row, Index rows) {
    const Index run = run_bytes(left), spacing = (row_bytes(left) + 63) / 64 * 64 | 64;
    for (Index r = 0; r < rows; ++r) {
      const uint8_t* start = row_start(left, row + r);
      uint8_t* to = copied_ + r * spacing;
      for (Index segment = 0; segment < left.segments; ++segment, to += run) {
        const uint8_t* from = start + left.segment_offsets[segment];
        for_pieces<kVectorBytes>(
            run, [&](Index at, int count) OCTAVO_ALWAYS { store_words(to + at, load_bytes(from + at, count)); });
      }
    }
    codes = copied_, stride = spacing;
  }

  alignas(64) uint8_t copied_[kMostRows * (kMostCopiedDepth + 64) + kVectorBytes];
};

class MatrixGemm {
 public:
  // Below kLeastWork multiply-adds, setting up the registers would cost more time than they save.
  static bool suits(const Int8Product& product, Index rows, Index columns) {
    constexpr Index kLeastWork = Index{1} << 16;
    return rows >= kMatrixRows && rows * columns * row_bytes(product.left) >= kLeastWork &&
           MatrixCodes::can_take(product.left);
  }

  MatrixGemm(const Int8Product& product, const Epilogue& epilogue)
      : finish_(product, epilogue), product_(product), depth_(row_bytes(product.left)) {}

  // The last rows overlap those before them, so that every matrix is full. Their sums are finished only once.
  void run(Index rows, Index columns) {
    const FullMatrices scope;
    for (Index row = 0; row < rows;) {
      height_ = rows - row > kMatrixRows && rows >= MatrixCodes::kMostRows ? MatrixCodes::kMostRows : kMatrixRows;
      const Index first = lesser(row, rows - height_), count = first + height_ - row;
      left_.take(product_.left, first, height_);
      cover_groups<kMostVecs>(kMostVecs, columns, [&](auto vecs, Index column, int last_lanes) OCTAVO_ALWAYS {
        finish_.start_group<vecs>(column);
        stage(column, vecs);
        finish_.finish_staged<vecs>(staged_ + (row - first), count, 0, {row, 1, column, last_lanes});
      });
      row += count;
    }
    finish_.apply_table(0, rows, 0, columns);
  }

 private:
  // Registers 0 to 3 hold the sums, row by row.
  static constexpr int kCodes = 4, kWeights = 6;

  __attribute__((noinline)) void stage(Index column, int vecs) {
    for (int vec = 0; vec < vecs; vec += 2) {
      const int8_t* weights = product_.weights + (column + Index{vec} * kPanel) * depth_;
      if (height_ > kMatrixRows) {
        vec + 1 < vecs ? multiply<true, true>(weights, vec) : multiply<true, false>(weights, vec);
      } else {
        vec + 1 < vecs ? multiply<false, true>(weights, vec) : multiply<false, false>(weights, vec);
      }
    }
  }

  // Two matrices of rows if `Tall`, by two panels if `Wide`.
  template <bool Tall, bool Wide>
  OCTAVO_INLINE void multiply(const int8_t* weights, int vec) {
    const Index depth = depth_;
    const I32* starts = finish_.staged_starts() + vec;
    load_matrix<0>(starts, 0);
    if constexpr (Wide) load_matrix<1>(starts + 1, 0);
    if constexpr (Tall) load_matrix<2>(starts, 0);
    if constexpr (Tall && Wide) load_matrix<3>(starts + 1, 0);
    const auto add = [&](const uint8_t* codes, Index stride, Index k) OCTAVO_ALWAYS {
      load_matrix<kCodes>(codes, stride);
      load_matrix<kWeights>(weights + k * kPanel, kVectorBytes);
      multiply_matrices<0, kCodes, kWeights>();
      if constexpr (Wide) {
        load_matrix<kWeights + 1>(weights + (depth + k) * kPanel, kVectorBytes);
        multiply_matrices<1, kCodes, kWeights + 1>();
      }
      if constexpr (Tall) {
        load_matrix<kCodes + 1>(codes + kMatrixRows * stride, stride);
        multiply_matrices<2, kCodes + 1, kWeights>();
      }
      if constexpr (Tall && Wide) multiply_matrices<3, kCodes + 1, kWeights + 1>();
    };
    const uint8_t* codes = left_.codes;
    const Index stride = left_.stride;
    for (Index k = 0; k + kMatrixRowBytes <= depth; k += kMatrixRowBytes) add(codes + k, stride, k);
    if (depth % kMatrixRowBytes != 0) add(&left_.ends[0][0], kMatrixRowBytes, depth - kMatrixRowBytes);
    store_matrix<0>(&staged_[0][vec], sizeof *staged_);
    if constexpr (Wide) store_matrix<1>(&staged_[0][vec + 1], sizeof *staged_);
    if constexpr (Tall) store_matrix<2>(&staged_[kMatrixRows][vec], sizeof *staged_);
    if constexpr (Tall && Wide) store_matrix<3>(&staged_[kMatrixRows][vec + 1], sizeof *staged_);
  }

  alignas(64) I32 staged_[MatrixCodes::kMostRows][kMostVecs];
  MatrixCodes left_;
  Int8Finish finish_;
  const Int8Product& product_;
  const Index depth_;
  Index height_ = 0;
};

// Not inlined, so that the products that do not come here have none of its buffers on their stack.
__attribute__((noinline)) void multiply_on_matrices(const Int8Product& product, const Epilogue& epilogue, Index rows,
                                                    Index columns) {
  MatrixGemm(product, epilogue).run(rows, columns);
}

}  // namespace
}  // namespace octavo
