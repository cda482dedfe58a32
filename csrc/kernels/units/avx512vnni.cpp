// clang-format off: the vector layer comes first
#include "simd/avx512.h"
#include "kernels/all.h"
// clang-format on

namespace octavo {
extern constinit const KernelTable kAvx512VnniKernels = make_table("avx512vnni");
}  // namespace octavo
