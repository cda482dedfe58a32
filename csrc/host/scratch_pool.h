// Scratch memory that all operators share. It grows to what the calls in flight need at once, and then stays as it is.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace octavo {

class ScratchPool {
 public:
  struct Usage {
    size_t bytes, allocations;
  };

  // The process's one pool. It is freed when its last holder lets go.
  static std::shared_ptr<ScratchPool> shared();

  ScratchPool() = default;
  ScratchPool(const ScratchPool&) = delete;
  ScratchPool& operator=(const ScratchPool&) = delete;
  ~ScratchPool();

  // Aligned to 64 bytes. Null if the system has no more.
  void* lease(size_t bytes) noexcept;
  void release(void* memory) noexcept;
  Usage usage();

 private:
  struct Block {
    void* memory;
    size_t bytes;
    bool leased;
  };

  std::mutex mutex_;
  std::vector<Block> blocks_;
  size_t allocations_ = 0;
};

}  // namespace octavo
