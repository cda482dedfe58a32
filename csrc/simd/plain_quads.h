// The operands of `dot`, for an ISA that multiplies bytes without converting them. Each lane stands for four bytes.
// Another ISA defines these types and functions itself, in the form that it multiplies.
#pragma once

#include "simd/vector.h"

namespace octavo {
namespace {

struct UnsignedQuads {
  I32 bytes;
};
struct SignedQuads {
  I32 bytes;
};
OCTAVO_INLINE UnsignedQuads unsigned_quads(I32 bytes) { return {bytes}; }
OCTAVO_INLINE SignedQuads signed_quads(I32 bytes) { return {bytes}; }

}  // namespace
}  // namespace octavo
