// The integer product, and the packer that defines its weights' layout.
#pragma once

#include "kernels/gemm/int8_tiles.h"
#ifdef OCTAVO_MULTIPLIES_BYTES
#include "kernels/gemm/prepared_rows.h"
#elif defined(OCTAVO_WIDENS_QUADS) || defined(OCTAVO_SIGNED_DOT)
#include "kernels/wasm/prepared_rows.h"
#elif defined(OCTAVO_MULTIPLIES_BY_LANE)
#include "kernels/arm/rows.h"
#endif

namespace octavo {
namespace {

void int8_gemm(const Int8Product& product, const Epilogue& epilogue, Index rows, Index columns) {
  Area rest{0, rows, 0, columns};
#if defined(OCTAVO_WIDENS_QUADS) || defined(OCTAVO_SIGNED_DOT)
  if (row_bytes(product.left) > 0) multiply_prepared(product, epilogue, rest);
#endif
  if (rest.is_empty()) return;
#ifdef OCTAVO_MULTIPLIES_MATRICES
  const MatrixRows left(product.left, rows);
#elif defined(OCTAVO_MULTIPLIES_BY_LANE)
  const LaneRows left(product.left);
#else
  const PlainRows left{product.left};
#endif
  Int8Tiles(product, left, epilogue).cover(rest);
}

void sum_rows(const CodeRows& left, Index rows, int32_t* sums) {
#ifdef OCTAVO_SUMS_BYTES
  for (Index row = 0; row < rows; ++row) {
    sums[row] = 0;
    for (Index segment = 0; segment < left.segments; ++segment)
      sums[row] += sum_bytes(row_start(left, row) + left.segment_offsets[segment], left.depth);
  }
#else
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
#endif
}

// One vector of a panel: rows k to k + 3 of `lanes` columns, as a quad in each lane.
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
