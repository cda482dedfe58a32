#include "ops/operator.h"

namespace octavo {

extern const OperatorDefinition kAttention, kDequantize, kDynamicQuantize, kFloatLinear, kGroupNorm, kLinear, kMatMul,
    kNorm, kQuantize;

constinit const OperatorDefinition* const kOperators[] = {&kAttention, &kDequantize, &kDynamicQuantize, &kFloatLinear,
                                                          &kGroupNorm, &kLinear,     &kMatMul,          &kNorm,
                                                          &kQuantize,  nullptr};

}  // namespace octavo
