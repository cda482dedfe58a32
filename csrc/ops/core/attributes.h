// Reads attributes and checks their ranges. The first fault is kept, so an operator reads them all and asks once.
#pragma once

#include "ops/core/host.h"

namespace octavo {

// No size in an attribute is larger, so that a product of two fits in 64 bits.
constexpr Index kMaxSize = Index{1} << 30;

class Attributes {
 public:
  explicit Attributes(const AttributeSource& from) : source(from) {}

  Index integer(const char* name, Index low, Index high);
  Index integer(const char* name, Index low, Index high, Index if_absent);
  bool flag(const char* name) { return integer(name, 0, 1, 0) != 0; }
  // Never NaN.
  float real(const char* name, float if_absent);
  // Exactly `count` of them, none NaN.
  void reals(const char* name, float* values, int count);
  // Returns how many there are, from `fewest` to `most`. With `fewest` 0 the attribute may be absent.
  int integers(const char* name, Index* values, int fewest, int most, Index low, Index high);

  void report(const Status& fault) {
    if (status_.ok()) status_ = fault;
  }
  Status status() const { return status_; }

  const AttributeSource& source;

 private:
  Index in_range(const char* name, int64_t value, Index low, Index high);

  Status status_;
};

}  // namespace octavo
