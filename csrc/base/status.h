// Errors as values, with a message built in place: operators neither throw nor allocate.
#pragma once

#include "base/tensor.h"

#define OCTAVO_TRY(expression)                                        \
  do {                                                                \
    if (Status status_ = (expression); !status_.ok()) return status_; \
  } while (false)

namespace octavo {

class [[nodiscard]] Status {
 public:
  Status() { text_[0] = '\0'; }
  [[nodiscard]] bool ok() const { return length_ == 0; }
  [[nodiscard]] const char* message() const { return text_; }

  // What does not fit is cut.
  void append(const char* text);
  void append(long long number);
  void append(const Shape& shape);
  void append(Type type);

 private:
  static constexpr int kCapacity = 240;
  int length_ = 0;
  char text_[kCapacity];
};

// Joins texts, numbers, shapes and types into an error.
template <class... Parts>
__attribute__((cold)) Status fail(const Parts&... parts) {
  Status status;
  (status.append(parts), ...);
  return status;
}

}  // namespace octavo
