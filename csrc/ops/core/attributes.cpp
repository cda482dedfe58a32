#include "ops/core/attributes.h"

namespace octavo {

Index Attributes::in_range(const char* name, int64_t value, Index low, Index high) {
  if (value >= low && value <= high) return static_cast<Index>(value);
  report(fail("attribute '", name, "' must be from ", low, " to ", high, ", not ", value));
  return low;
}

Index Attributes::integer(const char* name, Index low, Index high) {
  int64_t value = low;
  if (source.get_int(name, &value) < 0) report(fail("the integer attribute '", name, "' is missing"));
  return in_range(name, value, low, high);
}

Index Attributes::integer(const char* name, Index low, Index high, Index if_absent) {
  int64_t value = 0;
  return source.get_int(name, &value) < 0 ? if_absent : in_range(name, value, low, high);
}

float Attributes::real(const char* name, float if_absent) {
  float value = 0;
  if (source.get_float(name, &value) < 0) return if_absent;
  if (__builtin_isnan(value)) report(fail("attribute '", name, "' is NaN"));
  return value;
}

void Attributes::reals(const char* name, float* values, int count) {
  bool valid = source.get_floats(name, values, count) == count;
  for (int i = 0; valid && i < count; ++i) valid = !__builtin_isnan(values[i]);
  if (!valid) report(fail("attribute '", name, "' must hold ", count, " numbers"));
}

int Attributes::integers(const char* name, Index* values, int fewest, int most, Index low, Index high) {
  constexpr int kCapacity = 64;
  int64_t found[kCapacity];
  const Index count = max_of(0, source.get_ints(name, found, kCapacity));
  if (count < fewest || count > min_of(most, kCapacity)) {
    report(fail("attribute '", name, "' must hold from ", fewest, " to ", most, " integers, not ", count));
    for (int i = 0; i < fewest; ++i) values[i] = low;
    return fewest;
  }
  for (int i = 0; i < count; ++i) values[i] = in_range(name, found[i], low, high);
  return static_cast<int>(count);
}

}  // namespace octavo
