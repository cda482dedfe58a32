// The lock and the memory for prepared data, in the hosts that have an operating system.
#pragma once

#include <mutex>
#include <new>

#include "hosts/common/prepared_data.h"

namespace octavo {

struct NativePlatform {
  using Mutex = std::mutex;

  static void* allocate(Index bytes) { return operator new(bytes, kAlignment, std::nothrow); }
  static void deallocate(void* memory) { operator delete(memory, kAlignment); }

  static constexpr std::align_val_t kAlignment{64};
};

}  // namespace octavo
