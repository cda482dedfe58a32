// clang-format off: the vector layer comes first
#include "simd/wasm.h"
#include "kernels/all.h"
// clang-format on

// Compiled once for each binary, with its own flags.
namespace octavo {
extern constinit const KernelTable kWasmKernels = make_table("wasm");
}  // namespace octavo
