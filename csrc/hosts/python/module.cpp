// octavo._native: the operators, the packers and what the CPU can do. python/octavo/_native.pyi describes it.
#include <pybind11/stl.h>

#include "hosts/common/isa.h"
#include "hosts/python/array_operator.h"
#include "hosts/python/declarations.h"

namespace py = pybind11;
using namespace py::literals;

namespace octavo {
namespace {

template <class T>
Unpacked matrix_of(const py::array_t<T>& array) {
  if (array.ndim() != 2 || !(array.flags() & (py::array::c_style | py::array::f_style))) {
    throw std::invalid_argument("the matrix to pack must be two-dimensional and contiguous");
  }
  const bool by_rows = (array.flags() & py::array::c_style) != 0;
  return {array.data(), array.shape(0), array.shape(1), by_rows ? array.shape(1) : 1, by_rows ? 1 : array.shape(0)};
}

py::tuple pack_int8(const py::array_t<uint8_t>& bytes, bool is_unsigned) {
  const Unpacked matrix = matrix_of(bytes);
  const Index panels = ceil_div(matrix.columns, kPanel);
  py::array packed = aligned_array(Type::kInt8, {panels, ceil_div(matrix.depth, kQuad), kPanel, kQuad});
  py::array_t<int32_t> sums(panels * kPanel);
  default_kernels().pack_int8(matrix, is_unsigned, static_cast<int8_t*>(packed.mutable_data()), sums.mutable_data());
  return py::make_tuple(packed, sums);
}

py::array pack_float(const py::array_t<float>& floats) {
  const Unpacked matrix = matrix_of(floats);
  py::array packed = aligned_array(Type::kFloat, {ceil_div(matrix.columns, kPanel), matrix.depth, kPanel});
  default_kernels().pack_float(matrix, static_cast<float*>(packed.mutable_data()));
  return packed;
}

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const KernelTable& table : supported_kernels()) names.emplace_back(table.name);
  return names;
}

py::tuple scratch_usage() {
  const ScratchPool::Usage usage = ScratchPool::shared()->usage();
  return py::make_tuple(usage.bytes, usage.allocations);
}

}  // namespace
}  // namespace octavo

PYBIND11_MODULE(_native, module) {
  using namespace octavo;
  add_declarations(module);
  py::class_<ArrayOperator>(module, "Operator")
      .def(py::init<const std::string&, const py::dict&, bool>(), "name"_a, "attributes"_a, "always_winograd"_a = false)
      .def("keep", &ArrayOperator::keep, "input"_a, "array"_a)
      .def_property_readonly("prepared_bytes", &ArrayOperator::prepared_bytes)
      .def("run", &ArrayOperator::run, "inputs"_a, "threads"_a = 1, "out"_a = py::none());
  module.def("pack_int8", pack_int8, "codes"_a, "is_unsigned"_a);
  module.def("pack_float", pack_float, "matrix"_a);
  module.def("isa", [] { return default_kernels().name; });
  module.def("supported_isas", supported_isas);
  module.def("scratch_usage", scratch_usage);
  module.def("int8_peak", [](Index rounds) { return default_kernels().int8_peak(rounds); }, "rounds"_a);
  module.def("float_peak", [](Index rounds) { return default_kernels().float_peak(rounds); }, "rounds"_a);
}
