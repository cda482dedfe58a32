// Hands the operators' declarations and the format's limits to Python, which repeats none of them.
#pragma once

#include <pybind11/pybind11.h>

namespace octavo {

void add_declarations(pybind11::module_& module);

}  // namespace octavo
