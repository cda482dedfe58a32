// The module's memory: weights, tensors and scratch. A run frees all that it took, so the next one reuses it.
#pragma once

#include <cstddef>

namespace octavo::web {

// Aligned to 64 bytes, or null. Any thread may call these.
void* allocate(size_t bytes);
void deallocate(void* memory);

// When one thread grows the memory, the others learn its new size only later, and until then their bulk copies into the
// new part trap. This brings a thread up to date. Call it before touching what another thread allocated.
void notice_growth();

}  // namespace octavo::web
