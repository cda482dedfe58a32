#include "ops/core/operator.h"

// The one list of operators. Each NAME stands for the definition kNAME in its own file.
// clang-format off
#define OCTAVO_OPERATORS(X) \
  X(Attention) \
  X(AveragePool) \
  X(BlockConv) \
  X(BlockLinear) \
  X(CachedAttention) \
  X(ChannelsFirst) \
  X(ChannelsLast) \
  X(Combine) \
  X(Concat) \
  X(Conv) \
  X(ConvTranspose) \
  X(DepthwiseConv) \
  X(Dequantize) \
  X(DynamicQuantize) \
  X(Elementwise) \
  X(FloatConv) \
  X(FloatLinear) \
  X(GatherColumns) \
  X(GroupNorm) \
  X(Gru) \
  X(Interleave) \
  X(KeptTokens) \
  X(Linear) \
  X(Lookup) \
  X(Lstm) \
  X(MatMul) \
  X(MaxPool) \
  X(Norm) \
  X(PackTokens) \
  X(PointwiseConv) \
  X(Quantize) \
  X(ResizeLinear) \
  X(ResizeNearest) \
  X(Rotate) \
  X(Slice) \
  X(Softmax) \
  X(StackedBlockLinear) \
  X(StackedLinear) \
  X(StaticAttention) \
  X(UnpackTokens)
// clang-format on

namespace octavo {

#define OCTAVO_DECLARE(name) extern const OperatorDefinition k##name;
OCTAVO_OPERATORS(OCTAVO_DECLARE)

#define OCTAVO_ADDRESS(name) &k##name,
constinit const OperatorDefinition* const kOperators[] = {OCTAVO_OPERATORS(OCTAVO_ADDRESS) nullptr};

}  // namespace octavo
