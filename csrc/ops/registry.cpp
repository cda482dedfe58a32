#include "ops/operator.h"

namespace octavo {

extern const OperatorDefinition kAttention, kAveragePool, kBlockConv, kBlockLinear, kChannelsFirst, kChannelsLast,
    kCombine, kConcat, kConv, kConvTranspose, kDepthwiseConv, kDequantize, kDynamicQuantize, kFloatLinear, kGroupNorm,
    kLinear, kLookup, kMatMul, kMaxPool, kNorm, kQuantize, kResizeLinear, kResizeNearest, kSlice, kSoftmax;

constinit const OperatorDefinition* const kOperators[] = {
    &kAttention,       &kAveragePool, &kBlockConv, &kBlockLinear,   &kChannelsFirst, &kChannelsLast,
    &kCombine,         &kConcat,      &kConv,      &kConvTranspose, &kDepthwiseConv, &kDequantize,
    &kDynamicQuantize, &kFloatLinear, &kGroupNorm, &kLinear,        &kLookup,        &kMatMul,
    &kMaxPool,         &kNorm,        &kQuantize,  &kResizeLinear,  &kResizeNearest, &kSlice,
    &kSoftmax,         nullptr};

}  // namespace octavo
