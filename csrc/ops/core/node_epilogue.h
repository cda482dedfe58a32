// Epilogues as a node stores them, and as a call binds them to its tensors. docs/format.md lists the steps.
#pragma once

#include "ops/core/operator.h"

// The inputs that steps read, in the order of the steps. They are the last inputs of every operator that has an
// epilogue.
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
    {"elu", StepKind::kElu, 1, Reads::kNothing},
    {"mish", StepKind::kMish, 0, Reads::kNothing},
    {"affine", StepKind::kAffine, 2, Reads::kNothing},
    {"round", StepKind::kRound, 4, Reads::kNothing},
    {"add", StepKind::kAdd, 0, Reads::kOperand},
    {"mul", StepKind::kMul, 0, Reads::kOperand},
    {"add_codes", StepKind::kAddCodes, 2, Reads::kOperand},
    {"prelu", StepKind::kPRelu, 0, Reads::kOperand},
    {"gated", StepKind::kMul, 0, Reads::kGate},
};

struct NodeEpilogue {
  static constexpr int kNone = -1, kGate = -2;

  Epilogue unbound;        // Its pointers are null.
  int operand[kMaxSteps];  // For each step, which operand it reads, or one of the above.
  int table;               // Which operand is the table, or kNone.
  bool is_gate;            // Its result is no output, but the factor of the next epilogue's `gated` step.

  [[nodiscard]] Type type() const {
    return unbound.store == Store::kCodes ? Type::kUint8 : unbound.store == Store::kSums ? Type::kInt32 : Type::kFloat;
  }
};

// Reads the `steps` and `constants` attributes, and returns the number of epilogues: from 1 to `most`.
int read_epilogues(Attributes& attributes, NodeEpilogue* epilogues, int most);
// For operators with one output, which have no integer sums to store.
NodeEpilogue read_epilogue(Attributes& attributes);

// Checks a grid that an attribute or an input gives.
Status make_grid(const char* name, float scale, float zero, float low, float high, Grid& grid);

// An epilogue that only stores floats, or adds them to those that are there.
inline Epilogue store_to(float* out, Index stride, bool accumulate) {
  Epilogue epilogue;
  epilogue.steps[0] = {.kind = StepKind::kAdd, .a = 0, .b = 0, .grid = {}, .operand = out, .stride = stride};
  epilogue.step_count = accumulate ? 1 : 0;
  epilogue.store = Store::kFloats;
  epilogue.grid = {};
  epilogue.table = nullptr;
  epilogue.out = out;
  epilogue.stride = stride;
  return epilogue;
}

// An epilogue with its operands checked and its output made. The output is a matrix whose columns are the last axis.
class BoundEpilogue {
 public:
  // Operands may be broadcast to `shape`, but cannot enlarge it. With `flat`, the caller may treat the result as one
  // long row, so every operand is expanded to the whole shape.
  Status bind(Call& call, const NodeEpilogue& declared, int first_operand, int output, const Shape& shape,
              bool flat = false);
  // For a kernel that treats up to `run` consecutive rows of one sample as one long row. An operand that has a single
  // row, or one for each sample, is then expanded only to `run` rows, and not to the whole shape.
  Status bind_runs(Call& call, const NodeEpilogue& declared, int first_operand, const Shape& shape, Index run);
  // The epilogue of the region that starts here. `gate` is the region's own, with rows of `gate_stride`.
  [[nodiscard]] Epilogue at(Index row, Index column, const float* gate = nullptr, Index gate_stride = 0) const;

  // The same, for a region whose rows are `spacing` rows apart.
  [[nodiscard]] Epilogue spaced(Index row, Index column, Index spacing) const;

 private:
  Status bind_operand(Call& call, int step, int input, const Shape& shape, bool flat);

  const NodeEpilogue* declared_ = nullptr;
  Epilogue bound_;
  Index run_ = 1, sample_rows_ = 0;  // As `bind_runs` sets them.
  // For each step, the distance from one sample's operand to the next. 0 unless the operand has a row for each sample.
  Index sample_strides_[kMaxSteps];
};

}  // namespace octavo
