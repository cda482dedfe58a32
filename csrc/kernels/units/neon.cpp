// clang-format off: the vector layer comes first
#include "simd/neon.h"
#include "kernels/all.h"
// clang-format on

namespace octavo {
extern constinit const KernelTable kNeonKernels = make_table("neon");
}  // namespace octavo
