// onnxruntime does not tell how many threads its pool has, so the nodes of a session count those that take their tasks.
// The count only decides how work is cut, which changes no result.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/index.h"

namespace octavo::ort {

class PoolSize {
 public:
  // Gives the hardware's number of threads until the count has stopped growing, and then the count. The count can miss
  // threads that were busy or found no task left. So in an occasional run, a node gets the hardware's number again.
  [[nodiscard]] int estimate(uint64_t earlier_runs) const;

  // Counts the threads in one parallel loop.
  class Loop {
   public:
    Loop(PoolSize& pool, Index tasks);
    Loop(const Loop&) = delete;
    Loop& operator=(const Loop&) = delete;
    ~Loop();

    // For each task, on the thread that runs it.
    void join();

   private:
    PoolSize& pool_;
    Index tasks_;
    uint64_t id_;
    std::atomic<int> threads_ = 0;
  };

 private:
  // Calls that overlap may lose an update, which the next call makes good.
  std::atomic<int> most_threads_ = 0;
  std::atomic<Index> tasks_since_ = 0;  // Since `most_threads_` last grew.
};

}  // namespace octavo::ort
