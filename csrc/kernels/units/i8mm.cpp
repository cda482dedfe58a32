// clang-format off: the vector layer comes first
#include "simd/i8mm.h"
#include "kernels/attention/attend_words.h"
#include "kernels/gemm/block_gemm.h"
#include "kernels/gemm/peak.h"
// clang-format on

namespace octavo {
namespace {

void apply(KernelTable& table) {
  table.int8_gemm = int8_gemm;
  table.block_gemm = block_gemm;
  table.round_keys = round_keys;
  table.attend_words = attend_words;
  table.int8_peak = int8_peak;
}

}  // namespace

extern const KernelTable kNeonKernels;
extern constinit const KernelPatch kI8mmPatch{"i8mm", &kNeonKernels, apply};

}  // namespace octavo
