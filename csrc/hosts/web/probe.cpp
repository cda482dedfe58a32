// A module of its own, so that the loader can try the relaxed dot product before it downloads either binary.
#include <wasm_simd128.h>

// Four products of a signed and an unsigned byte. They are arguments, so that only the engine can work out the sum.
extern "C" __attribute__((export_name("dot"))) int dot(int8_t weight, uint8_t code) {
  return wasm_i32x4_extract_lane(
      wasm_i32x4_relaxed_dot_i8x16_i7x16_add(wasm_i8x16_splat(weight), wasm_u8x16_splat(code), wasm_i32x4_splat(0)), 0);
}
