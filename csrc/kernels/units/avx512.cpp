// clang-format off: the vector layer comes first
#include "simd/avx512.h"
#include "kernels/all.h"
// clang-format on

namespace octavo {
extern constinit const KernelTable kAvx512Kernels = make_table("avx512");
}  // namespace octavo
