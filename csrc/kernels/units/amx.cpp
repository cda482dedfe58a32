// clang-format off: the vector layer comes first
#ifdef OCTAVO_EMULATE_VNNI
#include "simd/avx2.h"  // So that the model of AMX runs on CPUs without AVX-512 too.
#else
#include "simd/avx512.h"
#endif
#include "kernels/amx/matrix_gemm.h"
// clang-format on

namespace octavo {

extern const KernelTable kAvxVnniKernels, kAvx512VnniKernels;

namespace {

constexpr const KernelTable* kBase = OCTAVO_REGISTER_BYTES == 64 ? &kAvx512VnniKernels : &kAvxVnniKernels;

void int8_gemm(const Int8Product& product, const Epilogue& epilogue, Index rows, Index columns) {
  const auto multiply = MatrixGemm::suits(product, rows, columns) ? multiply_on_matrices : kBase->int8_gemm;
  multiply(product, epilogue, rows, columns);
}

void apply(KernelTable& table) {
  table.int8_gemm = int8_gemm;
  table.prepares_rows = true;
  table.winograd = {};  // Winograd needs a quarter of the products, but each takes 16 times as long as on AMX.
}

}  // namespace

extern constinit const KernelPatch kAmxPatch{"amx", kBase, apply};

}  // namespace octavo
