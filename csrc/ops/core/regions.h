// Cuts the result of a matrix product into regions, one for each task. No result depends on the cut.
#pragma once

#include "ops/core/operator.h"

namespace octavo {

constexpr Index kMostRegionRows = 576;
constexpr Index kColumnUnit = 64;  // The widest tile. Columns are cut at multiples of it.

struct ProductSize {
  Index rows, columns;
  Index depth_bytes;     // Of a row of the left side. It also measures the work for one result.
  Index count = 1;       // Of such products in one loop: samples, groups or phases.
  bool is_int8 = false;  // It runs on `int8_gemm`.
  bool by_rows = false;  // Storing takes most of its time, so regions are a few whole rows.
};

struct RegionSize {
  Index rows, columns;  // The last region in each direction is smaller.
};

// There must be rows and columns.
RegionSize choose_regions(const Call& call, const ProductSize& size);

// For a product whose tasks first gather their rows into scratch. A region is short enough for those rows to stay in
// L2. The columns are cut only if threads would idle, since each part gathers the same rows again.
RegionSize choose_gathered_regions(const Call& call, const ProductSize& size);

}  // namespace octavo
