// Epilogues as a node stores them, and as a call binds them to its tensors. docs/format.md lists the steps.
#pragma once

#include "ops/core/operator.h"

// The inputs that steps read, in the order of the steps. They close the list of an operator that has an epilogue.
#define OCTAVO_OPERAND_NAMES \
  "operand0", "operand1", "operand2", "operand3", "operand4", "operand5", "operand6", "operand7"

namespace octavo {

enum class Reads : uint8_t { kNothing, kOperand, kGate };

// A word of the `steps` attribute, and what it takes.
struct StepSyntax {
  const char* word;
  StepKind kind;
  int constants;
  Reads reads;
};

constexpr StepSyntax kSteps[] = {
    {"relu", StepKind::kRelu, 0, Reads::kNothing},
    {"clip", StepKind::kClip, 2, Reads::kNothing},
    {"leaky_relu", StepKind::kLeakyRelu, 1, Reads::kNothing},
    {"hard_sigmoid", StepKind::kHardSigmoid, 2, Reads::kNothing},
    {"hard_swish", StepKind::kHardSwish, 0, Reads::kNothing},
    {"gelu", StepKind::kGelu, 0, Reads::kNothing},
    {"gelu_tanh", StepKind::kGeluTanh, 0, Reads::kNothing},
    {"silu", StepKind::kSilu, 0, Reads::kNothing},
    {"sigmoid", StepKind::kSigmoid, 0, Reads::kNothing},
    {"tanh", StepKind::kTanh, 0, Reads::kNothing},
    {"affine", StepKind::kAffine, 2, Reads::kNothing},
    {"round", StepKind::kRound, 4, Reads::kNothing},
    {"add", StepKind::kAdd, 0, Reads::kOperand},
    {"mul", StepKind::kMul, 0, Reads::kOperand},
    {"add_codes", StepKind::kAddCodes, 2, Reads::kOperand},
    {"gated", StepKind::kMul, 0, Reads::kGate},
};

struct Chain {
  static constexpr int kNone = -1, kGate = -2;

  Epilogue epilogue;
  int operand[kMaxSteps];  // For each step, which operand it reads, or one of the above.
  int table;               // Which operand is the table, or kNone.
  bool is_gate;            // Its result is no output, but the factor of the next chain's `gated` step.

  [[nodiscard]] Type type() const {
    return epilogue.store == Store::kCodes  ? Type::kUint8
           : epilogue.store == Store::kSums ? Type::kInt32
                                            : Type::kFloat;
  }
};

// Reads the `steps` and `constants` attributes, and returns the number of chains: from 1 to `most`.
int read_chains(Attributes& attributes, Chain* chains, int most);
// For operators with one output, which have no integer sums to store.
Chain read_chain(Attributes& attributes);

// Checks a grid that an attribute or an input gives.
Status make_grid(const char* name, float scale, float zero, float low, float high, Grid& grid);

// A chain with its operands checked and its output made. The output is a matrix whose columns are the last axis.
class BoundChain {
 public:
  // Operands may be broadcast to `shape`, but cannot enlarge it. If `flat`, a block's rows may run on into the next.
  Status bind(Call& call, const Chain& chain, int first_operand, int output, const Shape& shape, bool flat = false);
  // The epilogue of a block that starts here. `gate` is the block's own, with rows of `gate_stride`.
  [[nodiscard]] Epilogue at(Index row, Index column, const float* gate = nullptr, Index gate_stride = 0) const;

  // The same, for a block whose rows are `step` rows apart.
  [[nodiscard]] Epilogue spaced(Index row, Index column, Index step) const;

 private:
  Status bind_operand(Call& call, int step, int input, const Shape& shape, bool flat);

  const Chain* chain_ = nullptr;
  Epilogue epilogue_;
};

}  // namespace octavo
