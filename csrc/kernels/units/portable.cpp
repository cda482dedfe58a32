// clang-format off: the vector layer comes first
#include "simd/portable.h"
#include "kernels/all.h"
// clang-format on

namespace octavo {
extern constinit const KernelTable kPortableKernels = make_table("portable");
}  // namespace octavo
