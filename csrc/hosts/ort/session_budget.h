// The budget for prepared data that the nodes of one session share.
#pragma once

#include <map>
#include <memory>
#include <unordered_set>

#include "hosts/common/native_platform.h"

namespace octavo::ort {

class SessionBudget {
 public:
  // `session` is any address that belongs to it alone. The budget lasts as long as the session's nodes hold it.
  static std::shared_ptr<SessionBudget> of(const void* session) {
    static std::mutex mutex;
    static auto& budgets = *new std::map<const void*, std::weak_ptr<SessionBudget>>;
    const std::scoped_lock lock(mutex);
    std::erase_if(budgets, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<SessionBudget> found = budgets[session].lock();
    if (!found) budgets[session] = found = std::make_shared<SessionBudget>();
    return found;
  }

  // A weight that many nodes read counts once.
  void add_weight(const void* data, Index bytes) {
    const std::scoped_lock lock(mutex_);
    if (weights_.insert(data).second) budget.add_weights(bytes);
  }

  PreparedBudget<NativePlatform> budget;

 private:
  std::mutex mutex_;
  std::unordered_set<const void*> weights_;
};

}  // namespace octavo::ort
