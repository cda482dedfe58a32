// Any operator on NumPy arrays.
#pragma once

#include <pybind11/numpy.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hosts/common/native_platform.h"
#include "hosts/common/scratch_pool.h"
#include "ops/core/operator.h"

namespace octavo {

// NumPy aligns to 16 bytes only, and a vector that straddles two cache lines costs twice.
pybind11::array aligned_array(Type type, const Shape& shape);

// Wrong attributes or inputs throw std::invalid_argument, which Python sees as ValueError.
class ArrayOperator {
 public:
  ArrayOperator(const std::string& name, const pybind11::dict& attributes, bool always_winograd);

  // Promises that an array will not change. The runs that get it as this input may then use data prepared from it.
  void keep(int input, const pybind11::array& array);
  [[nodiscard]] Index prepared_bytes() const { return prepared_.bytes(); }

  // Inputs must be dense and aligned. The work runs without the GIL.
  // The first output goes into `out` if it fits there. That must overlap no input.
  [[nodiscard]] pybind11::list run(const std::vector<std::optional<pybind11::array>>& inputs, int threads,
                                   const std::optional<pybind11::array>& out) const;

 private:
  const OperatorDefinition& definition_;
  KernelTable kernels_;
  std::shared_ptr<ScratchPool> pool_ = ScratchPool::shared();
  std::vector<std::max_align_t> state_;
  std::map<int, pybind11::array> kept_;
  PreparedBudget<NativePlatform> budget_;
  mutable PreparedData<NativePlatform> prepared_{budget_, 0};
};

}  // namespace octavo
