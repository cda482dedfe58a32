// The numbers that the saved format fixes. The Python package reads them from here, through `_native.LIMITS`.
#pragma once

#include "base/index.h"

namespace octavo {

constexpr int kMaxRank = 12;
constexpr int kMaxSteps = 12;                 // In one epilogue.
constexpr int kMaxOperands = 8;               // Tensors that all of a node's steps read.
constexpr int kMaxProjections = 8;            // Projections in one node.
constexpr Index kMaxWindow = Index{1} << 15;  // For each of a window's sizes, strides, dilations and pads.

constexpr int kPanel = 16;        // Columns of a weight that are packed together.
constexpr int kQuad = 4;          // Bytes of the depth that one lane multiplies and adds at once.
constexpr int kChannelWrap = 64;  // Channels that a depthwise convolution's arrays repeat at their end.

// Values that share a scale, where an operator quantizes its input in blocks. The sizes are powers of two.
constexpr int kMinActivationBlock = 16, kMaxActivationBlock = 64;

// No sum of this many products of bytes overflows int32.
constexpr Index kDeepestExactSum = INT32_MAX / (255 * 255);

}  // namespace octavo
