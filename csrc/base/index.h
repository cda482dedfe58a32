// The one type of sizes, offsets and counts. It has 32 bits in WebAssembly, where a product of sizes may overflow
// unless some tensor in memory has that many bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo {

using Index = std::ptrdiff_t;

}  // namespace octavo
