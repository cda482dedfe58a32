// What happens to a kernel's results while they are still in registers or L1: a short list of steps, then a store.
#pragma once

#include "base/limits.h"

namespace octavo {

// An unsigned 8-bit grid: a code stands for (code - zero) * scale. Quantizing clamps the code to [low, high].
struct Grid {
  float scale;
  int zero, low, high;
};

enum class StepKind : uint8_t {
  kRelu,
  kClip,         // to [a, b]
  kLeakyRelu,    // slope a
  kHardSigmoid,  // a * x + b, clamped to [0, 1]
  kHardSwish,
  kGelu,
  kGeluTanh,
  kSilu,
  kSigmoid,
  kTanh,
  kElu,  // a * (e^x - 1) below 0
  kMish,
  kAffine,    // a * x + b
  kRound,     // to the nearest point of `grid`
  kAdd,       // floats at `operand`
  kMul,       // floats at `operand`
  kAddCodes,  // codes on `grid` at `operand`
  kAddByRow,  // one float for each row at `operand`
  kMulByRow,  // the same
  kPRelu,     // slopes at `operand`
};

struct Step {
  StepKind kind;
  float a, b;
  Grid grid;
  const void* operand;  // Its element for row 0, column 0. It may be the output itself.
  Index stride;         // Elements from one row to the next; 0 repeats one row.
};

enum class Store : uint8_t {
  kFloats,
  kCodes,  // on `grid`, then through `table` if there is one
  kSums,   // the int32 sums of an integer product, with no scale, bias or steps
};

struct Epilogue {
  Step steps[kMaxSteps + 1];  // An operator may put one of its own before its node's.
  int step_count;
  Store store;
  Grid grid;
  const uint8_t* table;  // 256 entries
  void* out;             // The element for row 0, column 0.
  Index stride;          // Elements from one row to the next.
};

}  // namespace octavo
