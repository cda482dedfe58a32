// Unsigned rows times packed signed weights, with exact int32 sums.
//
// A tile runs the whole depth with its sums in registers: 64 columns of weights stay in L2 up to a depth of thousands,
// and a tile reads them more slowly than L2 delivers. Zero points cost no pass of their own, because
//   sum((a - za)(w - zw)) = sum(a w) - za * sum(w - zw) - zw * sum(a)
// and the sums start from the last two terms.
#pragma once

#include "kernels/int8_rows.h"
#include "kernels/requantize.h"
#ifdef OCTAVO_MULTIPLIES_BYTES
#include "kernels/screened_rows.h"
#endif
#if defined(__wasm__) && defined(OCTAVO_WIDENS_QUADS)
#include "kernels/wasm_rows.h"
#endif

namespace octavo {
namespace {

template <class Left>
class Int8Tiles {
 public:
  Int8Tiles(const Int8Product& product, const Left& left, const Epilogue& epilogue)
      : product_(product),
        left_(left),
        floats_(epilogue),
        codes_(epilogue, !product.row_scales),
        panels_{nullptr, row_bytes(product.left) * kPanel, {nullptr, 0, 1}} {}

  // The rows count from the first that `left` holds.
  OCTAVO_INLINE void cover(Index rows, Index begin, Index end) {
    cover_columns<Left::kSums>(rows, end - begin, [&](auto vecs, Index offset, int last_lanes) OCTAVO_ALWAYS {
      start_group<vecs>(begin + offset, rows);
      cover_rows<Left::kSums, vecs>(*this, rows, begin + offset, last_lanes);
    });
  }

  template <int Vecs>
  void start_group(Index column, Index rows) {
    const Int8Product& p = product_;
    panels_.weights = p.weights + column / kPanel * panels_.bytes;
    constexpr int kFull = full_rows(Left::kSums, Vecs);
    panels_.ahead =
        Lookahead(panels_.weights + Vecs * panels_.bytes, Index{Vecs} * kVectorBytes, (rows + kFull - 1) / kFull);
    for (int v = 0; v < Vecs; ++v) {
      const Index at = column + Index{v} * kLanes;
      start_[v] = load_words(p.column_sums + at) * splat_int(p.row_zeros ? -1 : -p.zero);
      if (!p.column_scales) continue;
      factor_[v] = load(p.column_scales + at) * splat(p.row_scales ? 1 : p.scale * codes_.to_steps);
      bias_[v] = p.bias ? load(p.bias + at) * splat(codes_.to_steps) : splat(0);
    }
  }

  template <int Rows, int Vecs>
  __attribute__((noinline)) void run(const Strip strip) {
    const Index first = left_.first + strip.row;
    for (Index row = first; row < first + strip.tiles * Rows; row += Rows) {
      if (codes_.applies) {
        codes_.prefetch<Rows>(row, strip.column);
      } else {
        floats_.prefetch<Rows, Vecs>(row, strip.column);
      }
      I32 sums[Rows][Vecs];
      start_sums(sums, row, strip.column);
      left_.multiply(sums, row, panels_);
      finish(sums, strip, row);
    }
  }

 private:
  template <int Rows, int Vecs>
  OCTAVO_INLINE void start_sums(I32 (&sums)[Rows][Vecs], Index row, Index column) const {
    const Int8Product& p = product_;
    if (p.row_zeros) {
      OCTAVO_FOR_TILE (r, v) sums[r][v] = start_[v] * splat_int(p.row_zeros[row + r]);
    } else {
      OCTAVO_FOR_TILE (r, v) sums[r][v] = start_[v];
    }
    if (p.column_zeros) {
      OCTAVO_FOR_TILE (r, v) {
        sums[r][v] = sums[r][v] - load_words(p.column_zeros + column + v * kLanes) * splat_int(p.row_sums[row + r]);
      }
    }
  }

  template <int Rows, int Vecs>
  OCTAVO_INLINE void finish(I32 (&sums)[Rows][Vecs], const Strip& strip, Index row) const {
    F32 y[Rows][Vecs];
    if (floats_.epilogue.store == Store::kSums) {
      OCTAVO_FOR_TILE (r, v) y[r][v] = from_bits(sums[r][v]);
    } else if (const float* scales = product_.row_scales) {
      OCTAVO_FOR_TILE (r, v) y[r][v] = fma(to_float(sums[r][v]), factor_[v] * splat(scales[row + r]), bias_[v]);
    } else {
      OCTAVO_FOR_TILE (r, v) y[r][v] = fma(to_float(sums[r][v]), factor_[v], bias_[v]);
    }
    if (codes_.applies) return codes_.finish(y, strip, row);
    floats_.finish(y, strip, row);
  }

  I32 start_[kMostVecs];
  F32 factor_[kMostVecs], bias_[kMostVecs];
  const Int8Product& product_;
  const Left& left_;
  const FloatFinish floats_;
  const CodeFinish codes_;
  Panels panels_;
};

#ifdef OCTAVO_MULTIPLIES_BYTES
// Computes the first columns, for as long as they pass a screen, and returns their number.
__attribute__((noinline)) Index screened_gemm(const Int8Product& product, const Epilogue& epilogue, Index rows,
                                              Index columns) {
  // A scan pays only if the other side uses it often enough, and codes are small only above a low zero point.
  constexpr Index kFewestRows = 16, kFewestColumns = 32, kLowZero = 64;
  ScreenedRows left(product.left);
  Int8Tiles tiles(product, left, epilogue);
  const int zero = product.row_zeros && rows > 0 ? product.row_zeros[0] : product.zero;
  if (columns >= kFewestColumns && zero < kLowZero && left.screen_codes(rows)) {
    tiles.cover(rows, 0, columns);
    return columns;
  }
  if (rows < kFewestRows) return 0;
  const Index column_bytes = row_bytes(product.left);
  for (Index column = 0; column < columns;) {
    const int count = up_to(columns - column, kTileWidth * kLanes);
    if (!left.screen_weights(product.weights + column * column_bytes, (count + kLanes - 1) / kLanes)) return column;
    tiles.cover(rows, column, column + count);
    column += count;
  }
  return columns;
}
#endif

void int8_gemm(const Int8Product& product, const Epilogue& epilogue, Index rows, Index columns) {
  Index done = 0;
#ifdef OCTAVO_MULTIPLIES_BYTES
  done = screened_gemm(product, epilogue, rows, columns);
#endif
  if (done == columns) return;
#ifdef OCTAVO_WIDENS_QUADS
#ifdef __wasm__
  using WidenedRows = InterleavedRows;
#endif
  if (const Index capacity = WidenedRows::capacity(product.left, rows, columns - done)) {
    WidenedRows left(product.left);
    Int8Tiles tiles(product, left, epilogue);
    for (Index row = 0; row < rows; row += capacity) {
      left.widen(row, lesser(capacity, rows - row));
      tiles.cover(lesser(capacity, rows - row), done, columns);
    }
    return;
  }
#endif
  const PlainRows left{product.left};
  Int8Tiles(product, left, epilogue).cover(rows, done, columns);
}

void sum_rows(const CodeRows& left, Index rows, int32_t* sums) {
  const SignedQuads ones = signed_quads(splat_byte(1));
  for (Index row = 0; row < rows; ++row) {
    I32 total = splat_int(0);
    for (Index segment = 0; segment < left.segments; ++segment) {
      const uint8_t* run = row_start(left, row) + left.segment_offsets[segment];
      for_pieces<kVectorBytes>(left.depth, [&](Index at, int count) OCTAVO_ALWAYS {
        total = dot(total, unsigned_quads(load_bytes(run + at, count)), ones);
      });
    }
    sums[row] = sum_lanes(total);
  }
}

// One step of a panel: rows k to k + 3 of `lanes` columns, as a quad in each lane.
OCTAVO_INLINE I32 gather_quads(const Unpacked& matrix, Index k, Index column, int lanes) {
  const auto* origin =
      static_cast<const uint8_t*>(matrix.data) + k * matrix.depth_stride + column * matrix.column_stride;
  const int depth = up_to(matrix.depth - k, kQuad);
  if (matrix.column_stride == 1) {
    I32 quads = splat_int(0);
    for (int i = 0; i < depth; ++i) quads = quads | (load_codes(origin + i * matrix.depth_stride, lanes) << (8 * i));
    return quads;
  }
  uint8_t bytes[kLanes][kQuad] = {};
  for (int lane = 0; lane < lanes; ++lane) {
    const uint8_t* from = origin + lane * matrix.column_stride;
    if (matrix.depth_stride == 1 && depth == kQuad) {
      write(bytes[lane], read<int32_t>(from));
    } else {
      for (int i = 0; i < depth; ++i) bytes[lane][i] = from[i * matrix.depth_stride];
    }
  }
  return load_words(bytes);
}

void pack_int8(const Unpacked& matrix, bool is_unsigned, int8_t* packed, int32_t* sums) {
  const UnsignedQuads ones = unsigned_quads(splat_byte(1));
  for (Index column = 0; column < matrix.columns; column += kPanel) {
    const int lanes = up_to(matrix.columns - column, kPanel);
    const I32 flip = splat_byte(is_unsigned ? 0x80 : 0) & first_lanes(lanes);
    I32 total = splat_int(0);
    for (Index k = 0; k < matrix.depth; k += kQuad, packed += kVectorBytes) {
      const uint32_t present = ~0U >> (8 * (kQuad - up_to(matrix.depth - k, kQuad)));
      const I32 quads = gather_quads(matrix, k, column, lanes) ^ (flip & splat_int(static_cast<int32_t>(present)));
      store_words(packed, quads);
      total = dot(total, ones, signed_quads(quads));
    }
    store_words(sums + column, total);
  }
}

}  // namespace
}  // namespace octavo
