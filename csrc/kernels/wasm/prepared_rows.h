// Chooses how WebAssembly multiplies, where its product does not take unsigned codes as they are.
#pragma once

#include "kernels/wasm/rows.h"
#ifdef OCTAVO_WIDENS_QUADS
#include "kernels/wasm/strassen.h"
#endif

namespace octavo {
namespace {

// Leaves in `rest` what is better done with the codes in place.
void multiply_prepared(const Int8Product& product, const Epilogue& epilogue, Area& rest) {
#ifdef OCTAVO_WIDENS_QUADS
  multiply_by_strassen(product, epilogue, rest);
#endif
  multiply_interleaved(product, epilogue, rest);
}

}  // namespace
}  // namespace octavo
