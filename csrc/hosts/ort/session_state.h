// What the nodes of one session share: the budget for prepared data, and the count of its threads.
#pragma once

#include <map>
#include <memory>
#include <unordered_set>

#include "hosts/common/native_platform.h"
#include "hosts/ort/pool_size.h"

namespace octavo::ort {

class SessionState {
 public:
  // `session` is any address that belongs to it alone. The state lasts as long as the session's nodes hold it.
  static std::shared_ptr<SessionState> of(const void* session) {
    static std::mutex mutex;
    static auto& states = *new std::map<const void*, std::weak_ptr<SessionState>>;
    const std::scoped_lock lock(mutex);
    std::erase_if(states, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<SessionState> found = states[session].lock();
    if (!found) states[session] = found = std::make_shared<SessionState>();
    return found;
  }

  // A weight that many nodes read counts once.
  void add_weight(const void* data, Index bytes) {
    const std::scoped_lock lock(mutex_);
    if (weights_.insert(data).second) budget.add_weights(bytes);
  }

  PreparedBudget<NativePlatform> budget;
  PoolSize pool_size;

 private:
  std::mutex mutex_;
  std::unordered_set<const void*> weights_;
};

}  // namespace octavo::ort
