// The module's memory: weights, tensors and scratch. A run frees all that it took, so the next one reuses it.
#pragma once

#include <cstddef>

namespace octavo::web {

// Aligned to 64 bytes, or null. Any thread may call these.
void* allocate(size_t bytes);
void deallocate(void* memory);

// An engine tells a thread late that another has grown the memory, and until then its bulk copies there trap. Call this
// before touching what another thread allocated.
void notice_growth();

}  // namespace octavo::web
