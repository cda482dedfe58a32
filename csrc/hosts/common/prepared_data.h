// Where a host keeps what operators prepare, and the limit on how much that is.
//
// `Platform` supplies a `Mutex`, `allocate(bytes)`, which gives memory aligned to 64 bytes or null, and
// `deallocate(memory)`. Nothing else here needs a library, so that the WebAssembly host can use it too.
#pragma once

#include <atomic>
#include <bit>

#include "ops/core/host.h"

namespace octavo {

// One for each session. It allows as many bytes as the session's weights have, and at least 32 MB.
//
// Nodes ask in the order in which they run, but a small layer gains more from each byte than a large one, since its
// image tends to be larger. So each node claims its share beforehand, and later gets memory only if that leaves room
// for all smaller claims.
template <class Platform>
class PreparedBudget {
 public:
  void add_weights(Index bytes) {
    const Lock lock(*this);
    weights_ += bytes;
  }

 private:
  template <class>
  friend class PreparedData;

  class Lock {
   public:
    explicit Lock(PreparedBudget& budget) : mutex_(budget.mutex_) { mutex_.lock(); }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { mutex_.unlock(); }

   private:
    Platform::Mutex& mutex_;
  };

  static constexpr int64_t kLeastLimit = int64_t{32} << 20;

  // Sizes within a factor of two count as equal.
  static int size_class(Index bytes) { return 64 - std::countl_zero(static_cast<uint64_t>(bytes)); }

  [[nodiscard]] bool has_room(Index bytes) const {
    int64_t needed = used_ + bytes;
    for (int smaller = 0; smaller < size_class(bytes); ++smaller) needed += claimed_[smaller];
    return needed <= kLeastLimit || needed <= weights_;
  }

  Platform::Mutex mutex_;
  int64_t weights_ = 0, used_ = 0;
  int64_t claimed_[64] = {};  // By size class, for the nodes that have not asked yet.
};

// One for each node. The budget must outlive it.
template <class Platform>
class PreparedData {
 public:
  using Budget = PreparedBudget<Platform>;

  // `claim` is the operator's `most_prepared_bytes`.
  PreparedData(Budget& budget, Index claim) : budget_(budget), claim_(claim) {
    const typename Budget::Lock lock(budget_);
    budget_.claimed_[Budget::size_class(claim_)] += claim_;
  }
  PreparedData(const PreparedData&) = delete;
  PreparedData& operator=(const PreparedData&) = delete;
  ~PreparedData() {
    const typename Budget::Lock lock(budget_);
    drop_claim();
    budget_.used_ -= bytes_;
    for (const Entry& entry : entries_) Platform::deallocate(entry.memory);
  }

  // Promises that an input is the same in every run. Call it before the first.
  void mark_constant(int input) { constants_ |= uint64_t{1} << input; }

  // As `Host::prepare`, from any thread. Only the first call for each kind takes the lock.
  const void* prepare(const Preparation& preparation) {
    if ((constants_ >> preparation.input & 1) == 0) return nullptr;
    Entry& entry = entries_[static_cast<int>(preparation.kind)];
    if (!entry.settled.load(std::memory_order_acquire)) {
      const typename Budget::Lock lock(budget_);
      if (!entry.settled.load(std::memory_order_relaxed)) entry.memory = make(preparation);
      entry.settled.store(true, std::memory_order_release);
    }
    return entry.memory;
  }

  [[nodiscard]] Index bytes() const { return bytes_; }

 private:
  struct Entry {
    std::atomic<bool> settled = false;
    void* memory = nullptr;
  };

  void drop_claim() {
    budget_.claimed_[Budget::size_class(claim_)] -= claim_;
    claim_ = 0;
  }

  void* make(const Preparation& preparation) {
    drop_claim();
    void* memory = budget_.has_room(preparation.bytes) ? Platform::allocate(preparation.bytes) : nullptr;
    if (!memory) return nullptr;
    if (!preparation.fill(preparation.context, memory)) {
      Platform::deallocate(memory);
      return nullptr;
    }
    budget_.used_ += preparation.bytes;
    bytes_ += preparation.bytes;
    return memory;
  }

  Budget& budget_;
  Index claim_;
  uint64_t constants_ = 0;
  std::atomic<Index> bytes_ = 0;
  Entry entries_[static_cast<int>(PreparedKind::kCount)];
};

}  // namespace octavo
