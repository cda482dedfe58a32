// The arguments of the kernel that takes a recurrent layer's state from one frame to the next.
#pragma once

#include "base/index.h"

namespace octavo {

// Each gate g has a part x[g] that comes from the input, and a part s[g] that comes from the state. Gates are in ONNX's
// order, and sum(g) = x[g] + s[g].
enum class Cell : uint8_t {
  kLstm,            // c = sigmoid(sum(2)) * c + sigmoid(sum(0)) * tanh(sum(3)), h = sigmoid(sum(1)) * tanh(c)
  kGruResetsAfter,  // h moves by 1 - sigmoid(sum(0)) towards tanh(x[2] + sigmoid(sum(1)) * s[2])
  kGruResetsFirst,  // The same towards tanh(sum(2)), where s[2] comes from the result of kGruReset.
  kGruReset,        // result = sigmoid(sum(1)) * h, and h stays as it is
};

// One sequence at one frame.
struct CellUpdate {
  Cell cell;
  Index units;
  const float* from_input;  // Gates are `units` apart.
  float* from_state;        // Gates are padded to whole panels. It may be overwritten.
  float* hidden;
  float* memory;  // An LSTM's c.
  float* result;  // A copy of the new h.
};

}  // namespace octavo
