#include "hosts/web/heap.h"

#include <atomic>
#include <cstdint>
#include <cstdlib>

namespace octavo::web {
namespace {

constexpr size_t kAlignment = 64;

std::atomic<bool> locked;
std::atomic<size_t> most_pages;

// It spins, because a page's main thread may not sleep.
class HeapLock {
 public:
  HeapLock() {
    while (locked.exchange(true)) {
    }
    notice_growth();
  }
  HeapLock(const HeapLock&) = delete;
  HeapLock& operator=(const HeapLock&) = delete;
  ~HeapLock() {
    most_pages = __builtin_wasm_memory_size(0);
    locked = false;
  }
};

}  // namespace

void* allocate(size_t bytes) {
  if (bytes > PTRDIFF_MAX - kAlignment) return nullptr;
  const HeapLock lock;
  return aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
}

void deallocate(void* memory) {
  const HeapLock lock;
  free(memory);
}

void notice_growth() {
  while (__builtin_wasm_memory_size(0) < most_pages) __builtin_wasm_memory_grow(0, 0);
}

}  // namespace octavo::web
