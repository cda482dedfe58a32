// What an operator needs from whoever runs it: onnxruntime, Python or a browser.
#pragma once

#include "base/status.h"

namespace octavo {

// A node's attributes. Each getter copies at most `capacity` items, and returns how many there are, or -1 if the node
// has no such attribute of that type.
class AttributeSource {
 public:
  virtual Index get_int(const char* name, int64_t* value) const = 0;
  virtual Index get_float(const char* name, float* value) const = 0;
  virtual Index get_ints(const char* name, int64_t* values, Index capacity) const = 0;
  virtual Index get_floats(const char* name, float* values, Index capacity) const = 0;
  virtual Index get_text(const char* name, char* text, Index capacity) const = 0;

 protected:
  ~AttributeSource() = default;
};

// What an operator can derive from its weights. A node keeps at most one of each.
enum class PreparedKind : uint8_t { kRisks, kWinogradSquares, kWinogradLines, kCount };

// Data that follows from one input, the node's attributes and the kernel table, and from nothing else.
struct Preparation {
  PreparedKind kind;
  int input;
  Index bytes;
  bool (*fill)(const void* context, void* memory);  // False if the input turns out not to suit this kind.
  const void* context;
};

class Host {
 public:
  using Task = void (*)(void* context, size_t index);

  // Fails if the node has no such output, or declares another type for it.
  virtual Status make_output(int index, Type type, const Shape& shape, void** data) = 0;
  // The same for an output that is a newer version of an input, such as a cache. If the user has given both one buffer,
  // `data` may be the input's own, with its contents.
  virtual Status make_update(int index, int /*input*/, Type type, const Shape& shape, void** data) {
    return make_output(index, type, shape, data);
  }
  // Runs every task once, in any order and on any threads, and waits for them.
  virtual void parallel_for(Index tasks, Task task, void* context) = 0;
  // How many threads are likely to share those tasks. At least 1.
  [[nodiscard]] virtual int threads() const = 0;
  // Scratch memory, aligned to 64 bytes, or null. Tasks call these too.
  virtual void* lease(Index bytes) = 0;
  virtual void release(void* memory) = 0;
  // Memory that is aligned to 64 bytes, was filled by the first call that asked for it, and lasts as long as the node.
  // Null if the input is not constant, if the session has no room, or if `fill` failed. Tasks must not call this.
  virtual const void* prepare(const Preparation& preparation) = 0;

 protected:
  ~Host() = default;
};

}  // namespace octavo
