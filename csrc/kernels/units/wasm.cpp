// clang-format off: the vector layer comes first
#include "simd/wasm.h"
#include "kernels/all.h"
// clang-format on

// Compiled twice, with and without relaxed SIMD. Each binary links one.
namespace octavo {
extern constinit const KernelTable kWasmKernels = make_table("wasm");
}  // namespace octavo
