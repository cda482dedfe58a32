// One node of a session: adapts any operator to onnxruntime's attributes, tensors and thread pool.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "hosts/common/scratch_pool.h"
#include "hosts/ort/abi.h"
#include "hosts/ort/session_state.h"
#include "ops/core/operator.h"

namespace octavo::ort {

// The constructor and `compute` throw std::exception with a message for the user.
class Kernel {
 public:
  Kernel(const OperatorDefinition& definition, const Functions& api, const KernelInfo* info);
  void compute(KernelContext* context) const;

  [[nodiscard]] const Functions& api() const { return api_; }

 private:
  void find_constants(const KernelInfo* info);
  void raise_if_failed(const octavo::Status& status) const;

  const OperatorDefinition& definition_;
  const Functions& api_;  // It outlives every kernel.
  const KernelTable& kernels_;
  std::shared_ptr<ScratchPool> scratch_ = ScratchPool::shared();
  std::string label_;
  std::vector<std::max_align_t> state_;
  mutable std::atomic<uint64_t> runs_ = 0;
  std::shared_ptr<SessionState> session_;
  std::unique_ptr<PreparedData<NativePlatform>> prepared_;
};

// Throws onnxruntime's error, if there is one.
void check(const Functions& api, Status* status);

}  // namespace octavo::ort
