// Scratch memory that all operators share. It grows to what the calls in flight need at once, and then stays as it is.
//
// A thread first asks for the buffers that it had last. That takes no lock, which many threads would queue for, and
// those buffers are in its cache.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>

namespace octavo {

class ScratchPool {
 public:
  struct Usage {
    size_t bytes, allocations;
  };

  // The process's one pool. It is freed when its last holder lets go.
  static std::shared_ptr<ScratchPool> shared();

  ScratchPool();
  ScratchPool(const ScratchPool&) = delete;
  ScratchPool& operator=(const ScratchPool&) = delete;
  ~ScratchPool();

  // Aligned to 64 bytes. Null if the system has no more.
  void* lease(size_t bytes) noexcept;
  static void release(void* memory) noexcept;
  Usage usage();

 private:
  // Only its holder changes a buffer. Its memory follows a header, which points back at it.
  struct alignas(64) Buffer {
    std::atomic<bool> leased = false;
    std::atomic<size_t> bytes = 0;
    char* header = nullptr;

    bool try_to_take();
    void grow(size_t size);
  };

  Buffer& find(size_t bytes);
  Buffer& take_best_fit(size_t bytes);

  const uint64_t id_;  // Tells a thread whose buffers it remembers. A later pool could have the same address.
  std::mutex mutex_;
  std::deque<Buffer> buffers_;
  size_t allocations_ = 0;
};

}  // namespace octavo
