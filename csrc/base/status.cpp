#include "base/status.h"

namespace octavo {

void Status::append(const char* text) {
  while (*text && length_ < kCapacity - 1) text_[length_++] = *text++;
  text_[length_] = '\0';
}

void Status::append(long long number) {
  char digits[24] = {};
  char* first = digits + sizeof digits - 1;
  auto rest = static_cast<unsigned long long>(number);
  if (number < 0) rest = 0 - rest;
  do {
    *--first = static_cast<char>('0' + rest % 10);
  } while (rest /= 10);
  if (number < 0) *--first = '-';
  append(first);
}

void Status::append(const Shape& shape) {
  append("[");
  for (int axis = 0; axis < shape.rank; ++axis) {
    if (axis > 0) append(", ");
    append(shape[axis]);
  }
  append("]");
}

void Status::append(Type type) {
  static constexpr const char* kNames[] = {"absent", "float32", "uint8", "int8",    "uint16",  "int16",  "int32",
                                           "int64",  "string",  "bool",  "float16", "float64", "uint32", "uint64"};
  const auto index = static_cast<size_t>(type);
  append(index < sizeof kNames / sizeof *kNames ? kNames[index] : "another type");
}

}  // namespace octavo
