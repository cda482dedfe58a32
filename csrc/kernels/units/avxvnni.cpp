// clang-format off: the vector layer comes first
#include "simd/avx2.h"
#include "kernels/all.h"
// clang-format on

namespace octavo {
extern constinit const KernelTable kAvxVnniKernels = make_table("avxvnni");
}  // namespace octavo
