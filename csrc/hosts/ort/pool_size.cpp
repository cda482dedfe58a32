#include "hosts/ort/pool_size.h"

#include <algorithm>
#include <thread>

namespace octavo::ort {
namespace {

// Over two milliseconds of work, which is long enough for a sleeping thread to wake and take a task.
constexpr Index kTasksToSettle = 256;
constexpr uint64_t kRunsBetweenSearches = 64;

uint64_t next_loop_id() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

}  // namespace

int PoolSize::estimate(uint64_t earlier_runs) const {
  static const int hardware = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  const bool is_settled = tasks_since_ >= kTasksToSettle && earlier_runs % kRunsBetweenSearches != 0;
  return is_settled ? most_threads_.load() : std::max(hardware, most_threads_.load());
}

PoolSize::Loop::Loop(PoolSize& pool, Index tasks) : pool_(pool), tasks_(tasks), id_(next_loop_id()) {}

void PoolSize::Loop::join() {
  thread_local uint64_t joined = 0;
  if (joined == id_) return;
  joined = id_;
  ++threads_;
}

PoolSize::Loop::~Loop() {
  if (threads_ > pool_.most_threads_) {
    pool_.most_threads_ = threads_.load();
    pool_.tasks_since_ = tasks_ - threads_;
  } else if (pool_.tasks_since_ < kTasksToSettle) {
    pool_.tasks_since_ += tasks_;
  }
}

}  // namespace octavo::ort
