// Cuts a matrix product into tasks. No result depends on the cut.
#pragma once

#include "ops/core/operator.h"

namespace octavo {

constexpr Index kMostBlockRows = 576;

struct ProductSize {
  Index rows, columns;
  Index depth_bytes;     // Of a row of the left side. It also measures the work for one result.
  Index count = 1;       // Of such products in one loop: samples, groups or phases.
  bool is_int8 = false;  // It runs on `int8_gemm`.
  bool by_rows = false;  // Storing takes most of its time, so blocks are a few whole rows.
};

struct Blocking {
  Index rows, columns;  // Of a task. The last one in each direction is smaller.
};

// There must be rows and columns.
Blocking choose_blocking(const Call& call, const ProductSize& size);

}  // namespace octavo
