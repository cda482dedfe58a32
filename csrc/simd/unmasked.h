// Loads and stores of part of a vector, for ISAs with no byte masks: the part goes through the stack.
#pragma once

#include "simd/vector.h"

namespace octavo {
namespace {

__attribute__((noinline, cold)) void copy_part(void* to, const void* from, int bytes) { copy_few(to, from, bytes); }

// The first `count` of 64 bytes, then zeros.
OCTAVO_INLINE I32 load_bytes(const void* from, int count) {
  if (__builtin_expect(count >= 64, 1)) return load_words(from);
  uint8_t staged[64] = {};
  copy_part(staged, from, count);
  return load_words(staged);
}
OCTAVO_INLINE void store_bytes(void* to, I32 v, int count) {
  if (count >= 64) return store_words(to, v);
  uint8_t staged[64];
  store_words(staged, v);
  copy_few(to, staged, count);
}
#ifndef OCTAVO_MASKS_LOADS
OCTAVO_INLINE F32 load(const float* from, int count) { return from_bits(load_bytes(from, 4 * count)); }
#endif
OCTAVO_INLINE void store(float* to, F32 v, int count) {
  if (__builtin_expect(count >= kLanes, 1)) return store(to, v);
  float staged[kLanes];
  store(staged, v);
  if (count == kLanes / 2) {
    __builtin_memcpy(to, staged, sizeof staged / 2);
  } else {
    copy_part(to, staged, 4 * count);
  }
}

OCTAVO_INLINE I32 load_codes(const uint8_t* from);
OCTAVO_INLINE I32 load_codes(const uint8_t* from, int count) {
  if (__builtin_expect(count >= kLanes, 1)) return load_codes(from);
  uint8_t staged[kLanes] = {};
  if (count == kLanes / 2) {  // Many layers have an odd multiple of 8 channels.
    __builtin_memcpy(staged, from, kLanes / 2);
  } else {
    copy_part(staged, from, count);
  }
  return load_codes(staged);
}

}  // namespace
}  // namespace octavo
