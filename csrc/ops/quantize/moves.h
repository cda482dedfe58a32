// Copies of codes that may pass through a table of 256 entries, which can be any function of one code.
#pragma once

#include "ops/core/operator.h"

// The parts of a concatenation, each with its table.
#define OCTAVO_PART_NAMES                                                                                         \
  "x0", "table0", "x1", "table1", "x2", "table2", "x3", "table3", "x4", "table4", "x5", "table5", "x6", "table6", \
      "x7", "table7"

namespace octavo {

constexpr int kMostParts = 8;

// Copies `rows` of `width` elements of `x`, from element `start` on, to `to`. They pass through `table` if it is given,
// and then have its type. Strides count elements.
void move_rows(const Call& call, const Tensor& x, const Tensor& table, Index start, Index stride, Index rows,
               Index width, void* to, Index to_stride);

}  // namespace octavo
