// The one type of sizes, offsets and counts.
#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo {

using Index = std::ptrdiff_t;

}  // namespace octavo
