// onnxruntime does not tell how many threads its pool has, so each node counts those that take its tasks.
// The count only decides how work is cut, which changes no result.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/index.h"

namespace octavo::ort {

class PoolSize {
 public:
  // The number of hardware threads at first, and the count once that has stopped growing.
  [[nodiscard]] int estimate() const;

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
