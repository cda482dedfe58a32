#include "hosts/web/thread_pool.h"

#include <atomic>

#include "hosts/web/heap.h"

namespace octavo::web {
namespace {

// Some tens of microseconds: enough to stay awake from one operator to the next.
constexpr int kSpins = 1 << 16;

// Written only while `unclaimed` and `unfinished` are 0, and read only by a thread that has claimed a task.
struct Loop {
  Host::Task task;
  void* context;
  Index tasks;
} loop;

alignas(64) std::atomic<Index> unclaimed;
alignas(64) std::atomic<Index> unfinished;
alignas(64) std::atomic<int> generation;
std::atomic<int> invited, kept, sleepers;
std::atomic<bool> abandoned;

int* address_of(std::atomic<int>& word) { return reinterpret_cast<int*>(&word); }

void take_tasks(int worker) {
  Index left = unclaimed;
  while (left > 0 && worker < invited) {
    if (!unclaimed.compare_exchange_weak(left, left - 1)) continue;
    notice_growth();
    loop.task(loop.context, loop.tasks - left);
    --unfinished;
    left = unclaimed;
  }
}

void sleep_through(int seen) {
  ++sleepers;
  __builtin_wasm_memory_atomic_wait32(address_of(generation), seen, -1);
  --sleepers;
}

void wake_workers() {
  ++generation;
  if (sleepers > 0) __builtin_wasm_memory_atomic_notify(address_of(generation), ~0U);
}

}  // namespace

void run_tasks(Index tasks, Host::Task task, void* context, int threads) {
  // A task that starts a loop of its own runs it alone.
  if (threads == 1 || unfinished > 0) {
    for (Index index = 0; index < tasks; ++index) task(context, index);
    return;
  }
  loop = {task, context, tasks};
  invited = threads;
  unfinished = tasks;
  unclaimed = tasks;
  wake_workers();
  take_tasks(0);
  // A page's main thread may not sleep.
  while (unfinished > 0) {
    if (abandoned) __builtin_trap();
  }
  notice_growth();
}

void serve_tasks(int worker) {
  for (;;) {
    const int seen = generation;
    if (worker > kept) return;
    take_tasks(worker);
    for (int spin = 0; spin < kSpins && worker < invited && generation == seen; ++spin) {
    }
    if (generation == seen) sleep_through(seen);
  }
}

void keep_workers(int count) {
  kept = count;
  wake_workers();
}

void abandon_tasks() { abandoned = true; }

}  // namespace octavo::web
