// Chooses how x86 without VNNI multiplies. Each way is exact, and one that finds the values too large for it gives up
// early, leaving the rest to the next:
//
//   way       instructions for a quad   needs
//   single    3, or 4 by nibbles        one row
//   screened  3                         mostly small codes, or mostly small weights
//   centered  3, and a copy             codes that mostly lie near their zero point
//   widened   4, and a copy             nothing
#pragma once

#include "kernels/gemm/centered_rows.h"
#include "kernels/gemm/few_rows.h"
#include "kernels/gemm/screened_rows.h"
#include "kernels/gemm/staged_tiles.h"
#include "kernels/gemm/widened_rows.h"

namespace octavo {
namespace {

// Whether the prepared screen lists no risk in the columns of an area.
bool are_all_safe(const Int8Product& product, const Area& area) {
  if (!product.risks) return false;
  const Index stride = screen_size(row_bytes(product.left) / kQuad);
  for (Index panel = area.column / kPanel; panel * kPanel < area.column + area.columns; ++panel) {
    if (product.risks[panel * stride] != 0) return false;
  }
  return true;
}

// These three are not inlined, so that only one's buffers are on the stack at a time.
__attribute__((noinline)) void multiply_screened(const Int8Product& product, const Epilogue& epilogue, Area& rest) {
  // Screening the weights here pays only if enough rows use it, and codes are small only above a low zero point.
  constexpr Index kFewestRows = 16, kMostQuads = 4096, kLowZero = 48;
  const Index quads = row_bytes(product.left) / kQuad;
  int32_t found[kMostVecs * screen_size(kMostQuads)];
  ScreenedRows rows(product.left);
  StagedTiles tiles(product, rows, epilogue);
  if (are_all_safe(product, rest)) {
    if (rest.rows <= kFewRows) multiply_few_rows(product, epilogue, rest);
    rows.adopt_safe_weights();
    if (!rest.is_empty()) tiles.cover(rest);
    rest.columns = 0;
    return;
  }
  while (rest.columns > 0 && (product.risks || (rest.rows >= kFewestRows && quads <= kMostQuads))) {
    const int count = up_to(rest.columns, kMostVecs * kLanes), vecs = (count + kLanes - 1) / kLanes;
    const Index panel = rest.column / kPanel;
    if (!product.risks) screen_weights(product.weights + panel * quads * kVectorBytes, vecs, quads, found);
    if (!rows.adopt_weight_risks(product.risks ? product.risks + panel * screen_size(quads) : found, vecs)) break;
    tiles.cover({rest.row, rest.rows, rest.column, count});
    rest.column += count;
    rest.columns -= count;
  }
  if ((product.row_zeros ? product.row_zeros[0] : product.zero) < kLowZero) cover_prepared(rows, tiles, rest);
}

__attribute__((noinline)) void multiply_centered(const Int8Product& product, const Epilogue& epilogue, Area& rest) {
  CenteredRows rows(product);
  // These rows take care of both zero points themselves.
  Int8Product terms = product;
  terms.zero = 0;
  terms.row_zeros = nullptr;
  terms.column_zeros = nullptr;
  StagedTiles tiles(terms, rows, epilogue);
  cover_prepared(rows, tiles, rest);
}

__attribute__((noinline)) void multiply_widened(const Int8Product& product, const Epilogue& epilogue, Area& rest) {
  WidenedRows rows(product.left);
  StagedTiles tiles(product, rows, epilogue);
  cover_prepared(rows, tiles, rest);
}

// Leaves in `rest` what is better done with the codes in place.
void multiply_prepared(const Int8Product& product, const Epilogue& epilogue, Area& rest) {
  // Centering a row takes longer than widening it, which its products with the columns must make up for.
  constexpr Index kFewestProducts = 8192, kFewestRowsToWiden = 3;
  if (SingleRow::is(product.left, rest.rows)) multiply_single_row(product, epilogue, rest);
  if (!rest.is_empty()) multiply_screened(product, epilogue, rest);
  const bool centering_pays = (rest.columns - kLanes) * product.left.depth >= kFewestProducts;
  if (!rest.is_empty() && centering_pays) multiply_centered(product, epilogue, rest);
  if (!rest.is_empty() && rest.rows >= kFewestRowsToWiden) multiply_widened(product, epilogue, rest);
}

}  // namespace
}  // namespace octavo
