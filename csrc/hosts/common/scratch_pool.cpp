#include "hosts/common/scratch_pool.h"

#include <algorithm>
#include <array>
#include <new>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes)
#endif

namespace octavo {
namespace {

constexpr size_t kHeaderBytes = 64, kLeastBytes = 4096;
constexpr std::align_val_t kAlignment{64};

uint64_t next_pool_id() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

}  // namespace

std::shared_ptr<ScratchPool> ScratchPool::shared() {
  static std::mutex mutex;
  static std::weak_ptr<ScratchPool> current;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<ScratchPool> pool = current.lock();
  if (!pool) current = pool = std::make_shared<ScratchPool>();
  return pool;
}

ScratchPool::ScratchPool() : id_(next_pool_id()) {}

ScratchPool::~ScratchPool() {
  for (const Block& block : blocks_) operator delete(block.header, kAlignment);
}

bool ScratchPool::Block::try_to_take() {
  return !leased.load(std::memory_order_relaxed) && !leased.exchange(true, std::memory_order_acquire);
}

void ScratchPool::Block::grow(size_t size) {
  auto* larger = static_cast<char*>(operator new(kHeaderBytes + size, kAlignment));
  operator delete(header, kAlignment);
  header = larger;
  new (header) Block*(this);
  bytes = size;
}

void* ScratchPool::lease(size_t bytes) noexcept try {
  const Block& block = find(bytes);
  char* memory = block.header + kHeaderBytes;
  ASAN_POISON_MEMORY_REGION(block.header + sizeof(void*), kHeaderBytes - sizeof(void*) + block.bytes);
  ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
  return memory;
} catch (const std::exception&) {
  return nullptr;
}

void ScratchPool::release(void* memory) noexcept {
  Block* block = *reinterpret_cast<Block**>(static_cast<char*>(memory) - kHeaderBytes);
  block->leased.store(false, std::memory_order_release);
}

ScratchPool::Block& ScratchPool::find(size_t bytes) {
  thread_local struct {
    uint64_t pool = 0;
    std::array<Block*, 8> blocks{};
    size_t next = 0;
  } recent;
  if (recent.pool != id_) recent = {id_};
  // A block that is far too large would be missing when it is needed, and another would have to grow.
  const size_t most = 2 * std::max(bytes, kLeastBytes);
  for (Block* block : recent.blocks) {
    if (block && block->bytes >= bytes && block->bytes <= most && block->try_to_take()) return *block;
  }
  Block& block = take_best_fit(bytes);
  if (std::ranges::find(recent.blocks, &block) == recent.blocks.end())
    recent.blocks[recent.next++ % recent.blocks.size()] = &block;
  return block;
}

ScratchPool::Block& ScratchPool::take_best_fit(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  Block* best = nullptr;
  do {
    // The smallest that fits, or else the largest: growing a block keeps their number at the most ever leased at once.
    const auto rank = [bytes](const Block& block) {
      return block.bytes >= bytes ? block.bytes.load() : SIZE_MAX - block.bytes;
    };
    best = nullptr;
    for (Block& block : blocks_) {
      if (!block.leased && (!best || rank(block) < rank(*best))) best = &block;
    }
    if (!best) best = &blocks_.emplace_back();
  } while (!best->try_to_take());
  if (best->header && best->bytes >= bytes) return *best;
  try {
    best->grow(std::max(bytes + bytes / 4, kLeastBytes));  // The slack lets a growing input settle after a few steps.
  } catch (const std::bad_alloc&) {
    best->leased = false;
    throw;
  }
  ++allocations_;
  return *best;
}

ScratchPool::Usage ScratchPool::usage() {
  const std::scoped_lock lock(mutex_);
  Usage usage{0, allocations_};
  for (const Block& block : blocks_) usage.bytes += block.bytes;
  return usage;
}

}  // namespace octavo
