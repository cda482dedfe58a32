// The left side of an integer product, brought into the form that the tile reads: unsigned, with rows that can be
// read in quads. Unsigned codes that already are so are read in place.
#pragma once

#include "ops/core/operator.h"
#include "ops/linear/outliers.h"

namespace octavo {

class CodeMatrix {
 public:
  // Inputs `first`, `first + 1` and `first + 2` are x, its scale and its zero point. Float x has neither, and gets a
  // grid for each row. Codes have one grid, or one for each row.
  static Status check(const Call& call, int first, bool needs_scale);
  // False if there is no memory. Float rows give their outliers to `outliers` first.
  [[nodiscard]] bool prepare(Call& call, int first, bool needs_sums, const Outliers& outliers = Outliers(0));

  // The left side of a product, from `row` on.
  [[nodiscard]] Int8Product from_row(Index row) const;

 private:
  bool read_grids(Call& call, int first, Index rows);

  Int8Product product_{};
  Lease codes_, scales_, zeros_, sums_;
};

// The zero point in input `index`, as an unsigned code. An absent one is 0 in the type of the `codes`.
int unsigned_zero(const Call& call, int index, Type codes, Index element = 0);
constexpr uint8_t flip_for(Type codes) { return codes == Type::kInt8 ? 0x80 : 0; }

}  // namespace octavo
