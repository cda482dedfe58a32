// One node of a session: adapts any operator to onnxruntime's attributes, tensors and thread pool.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "host/scratch_pool.h"
#include "ops/operator.h"
#include "ort/abi.h"
#include "ort/pool_size.h"

namespace octavo::ort {

// What a node learns from its calls.
struct Observations {
  std::array<std::atomic<Type>, 8> output_types{};  // As declared, once a call has seen them.
  PoolSize pool_size;
};

// Both throw std::exception with a message for the user.
class Kernel {
 public:
  Kernel(const OperatorDefinition& definition, const Functions& api, const KernelInfo* info);
  void compute(KernelContext* context) const;

  [[nodiscard]] const Functions& api() const { return api_; }

 private:
  Tensor input(size_t index, const Value* value) const;
  void raise_if_failed(const octavo::Status& status) const;

  const OperatorDefinition& definition_;
  Functions api_;
  const KernelTable& kernels_;
  std::shared_ptr<ScratchPool> pool_ = ScratchPool::shared();
  std::string label_;
  std::vector<std::max_align_t> state_;
  // onnxruntime allocates for every question about a tensor, so the answers that cannot change are kept.
  std::vector<Tensor> constants_;
  mutable Observations observations_;
};

// Throws onnxruntime's error, if there is one.
void check(const Functions& api, Status* status);

}  // namespace octavo::ort
