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
  for (const Buffer& buffer : buffers_) operator delete(buffer.header, kAlignment);
}

bool ScratchPool::Buffer::try_to_take() {
  return !leased.load(std::memory_order_relaxed) && !leased.exchange(true, std::memory_order_acquire);
}

void ScratchPool::Buffer::grow(size_t size) {
  auto* larger = static_cast<char*>(operator new(kHeaderBytes + size, kAlignment));
  operator delete(header, kAlignment);
  header = larger;
  new (header) Buffer*(this);
  bytes = size;
}

void* ScratchPool::lease(size_t bytes) noexcept try {
  const Buffer& buffer = find(bytes);
  char* memory = buffer.header + kHeaderBytes;
  ASAN_POISON_MEMORY_REGION(buffer.header + sizeof(void*), kHeaderBytes - sizeof(void*) + buffer.bytes);
  ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
  return memory;
} catch (const std::exception&) {
  return nullptr;
}

void ScratchPool::release(void* memory) noexcept {
  Buffer* buffer = *reinterpret_cast<Buffer**>(static_cast<char*>(memory) - kHeaderBytes);
  buffer->leased.store(false, std::memory_order_release);
}

ScratchPool::Buffer& ScratchPool::find(size_t bytes) {
  thread_local struct {
    uint64_t pool = 0;
    std::array<Buffer*, 8> buffers{};
    size_t next = 0;
  } recent;
  if (recent.pool != id_) recent = {id_};
  // A small request must not take a large buffer, or a later large request would have to grow another.
  const size_t most = 2 * std::max(bytes, kLeastBytes);
  for (Buffer* buffer : recent.buffers) {
    if (buffer && buffer->bytes >= bytes && buffer->bytes <= most && buffer->try_to_take()) return *buffer;
  }
  Buffer& buffer = take_best_fit(bytes);
  if (std::ranges::find(recent.buffers, &buffer) == recent.buffers.end())
    recent.buffers[recent.next++ % recent.buffers.size()] = &buffer;
  return buffer;
}

ScratchPool::Buffer& ScratchPool::take_best_fit(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  Buffer* best = nullptr;
  do {
    // The smallest that fits, or else the largest: growing a buffer keeps their number at the most ever leased at once.
    const auto rank = [bytes](const Buffer& buffer) {
      return buffer.bytes >= bytes ? buffer.bytes.load() : SIZE_MAX - buffer.bytes;
    };
    best = nullptr;
    for (Buffer& buffer : buffers_) {
      if (!buffer.leased && (!best || rank(buffer) < rank(*best))) best = &buffer;
    }
    if (!best) best = &buffers_.emplace_back();
  } while (!best->try_to_take());
  if (best->header && best->bytes >= bytes) return *best;
  try {
    best->grow(std::max(bytes + bytes / 4, kLeastBytes));  // The slack lets a growing input settle after a few calls.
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
  for (const Buffer& buffer : buffers_) usage.bytes += buffer.bytes;
  return usage;
}

}  // namespace octavo
