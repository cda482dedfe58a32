// ONNX's rules for an `axis` attribute and for the shape of a concatenation, which several operators share.
#pragma once

#include "ops/core/operator.h"

namespace octavo {

// A negative `wanted` counts from the last axis.
Status find_axis(const Shape& shape, int64_t wanted, int& axis);

// Checks that the parts can be joined along the axis `wanted`, and gives that axis and the result's shape. The parts
// are inputs 0, `spacing`, 2 * `spacing` and so on. Their types are not checked.
Status concatenate_shapes(const Call& call, int parts, int spacing, int64_t wanted, int& axis, Shape& result);

}  // namespace octavo
