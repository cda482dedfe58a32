#include "host/scratch_pool.h"

#include <algorithm>
#include <new>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes)
#endif

namespace octavo {
namespace {

constexpr std::align_val_t kAlignment{64};

}  // namespace

std::shared_ptr<ScratchPool> ScratchPool::shared() {
  static std::mutex mutex;
  static std::weak_ptr<ScratchPool> current;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<ScratchPool> pool = current.lock();
  if (!pool) current = pool = std::make_shared<ScratchPool>();
  return pool;
}

ScratchPool::~ScratchPool() {
  for (const Block& block : blocks_) operator delete(block.memory, kAlignment);
}

void* ScratchPool::lease(size_t bytes) noexcept try {
  const std::scoped_lock lock(mutex_);
  bytes = std::max<size_t>(bytes, 1);
  Block *fitting = nullptr, *too_small = nullptr;
  for (Block& block : blocks_) {
    if (block.leased) continue;
    if (block.bytes >= bytes && (!fitting || block.bytes < fitting->bytes)) fitting = &block;
    if (block.bytes < bytes && (!too_small || block.bytes > too_small->bytes)) too_small = &block;
  }
  if (!fitting) {
    // Growing a block, rather than adding one, keeps their number at the most ever leased at once.
    // The slack lets a slowly growing input settle after a few steps.
    const size_t room = std::max<size_t>(bytes + bytes / 4, 4096);
    fitting = too_small ? too_small : &blocks_.emplace_back(Block{nullptr, 0, false});
    void* memory = operator new(room, kAlignment);
    operator delete(fitting->memory, kAlignment);
    *fitting = {memory, room, false};
    ++allocations_;
  }
  fitting->leased = true;
  ASAN_POISON_MEMORY_REGION(fitting->memory, fitting->bytes);
  ASAN_UNPOISON_MEMORY_REGION(fitting->memory, bytes);
  return fitting->memory;
} catch (const std::exception&) {
  return nullptr;
}

void ScratchPool::release(void* memory) noexcept {
  const std::scoped_lock lock(mutex_);
  std::ranges::find(blocks_, memory, &Block::memory)->leased = false;
}

ScratchPool::Usage ScratchPool::usage() {
  const std::scoped_lock lock(mutex_);
  Usage usage{0, allocations_};
  for (const Block& block : blocks_) usage.bytes += block.bytes;
  return usage;
}

}  // namespace octavo
