// Attributes that choose among ONNX's named modes. Each is saved as the index of its name.
#pragma once

#include <cstdint>

namespace octavo {

enum class Coordinates : uint8_t { kHalfPixel, kPytorchHalfPixel, kAlignCorners, kAsymmetric };
constexpr const char* kCoordinateNames[] = {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"};

enum class Rounding : uint8_t { kHalfDown, kHalfUp, kDown, kUp };
constexpr const char* kRoundingNames[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"};

enum class Padding : uint8_t { kExplicit, kSameUpper, kSameLower };
constexpr const char* kPaddingNames[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER"};

}  // namespace octavo
