// Which kernels this CPU and its operating system can run.
#pragma once

#include <string>
#include <vector>

#include "kernels/table.h"

namespace octavo {

// From the portable table up to the fastest.
const std::vector<KernelTable>& supported_kernels();

// The fastest supported table that is no faster than `cap`; an empty one is no cap. AMX is taken only if `cap`
// names it and the operating system grants it.
// Throws std::invalid_argument if `cap` names no instruction set.
const KernelTable& kernels_up_to(const std::string& cap);

// As capped by the environment variable OCTAVO_ISA, which is read on every call.
const KernelTable& default_kernels();

}  // namespace octavo
