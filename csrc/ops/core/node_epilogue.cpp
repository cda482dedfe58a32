#include "ops/core/node_epilogue.h"

namespace octavo {
namespace {

bool same_text(const char* a, const char* b) {
  while (*a && *a == *b) ++a, ++b;
  return *a == *b;
}

class EpilogueReader {
 public:
  Status read(const AttributeSource& source, NodeEpilogue* epilogues, int most, int& count) {
    const Index length = source.get_text("steps", text_, kTextCapacity);
    if (length < 0) return fail("the text attribute 'steps' is missing");
    constant_count_ = max_of(0, source.get_floats("constants", constants_, kConstantCapacity));
    if (length >= kTextCapacity || constant_count_ > kConstantCapacity) return fail("attribute 'steps' is too long");
    text_[length] = '\0';
    for (count = 0; *next_; ++count) {
      if (count == most) return fail("attribute 'steps' has more than ", most, " epilogues");
      OCTAVO_TRY(read_one(epilogues[count], count > 0 && epilogues[count - 1].is_gate));
    }
    if (count == 0 || epilogues[count - 1].is_gate) return fail("attribute 'steps' must end with a step that stores");
    if (constants_used_ != constant_count_) return wrong_constant_count();
    if (operands_used_ > kMaxOperands) return fail("attribute 'steps' reads more than ", kMaxOperands, " operands");
    return {};
  }

 private:
  Status read_one(NodeEpilogue& declared, bool has_gate) {
    declared = {};
    declared.table = NodeEpilogue::kNone;
    Epilogue& epilogue = declared.unbound;
    while (true) {
      const char* word = take_word();
      if (same_text(word, "store")) return {};
      if (same_text(word, "gate") && !has_gate) {
        declared.is_gate = true;
        return {};
      }
      if (same_text(word, "sums") && epilogue.step_count == 0) {
        epilogue.store = Store::kSums;
        return {};
      }
      if (const bool table = same_text(word, "quantize_table"); table || same_text(word, "quantize")) {
        epilogue.store = Store::kCodes;
        if (table) declared.table = operands_used_++;
        float c[4];
        OCTAVO_TRY(take_constants(c, 4));
        return make_grid("attribute 'constants'", c[0], c[1], c[2], c[3], epilogue.grid);
      }
      if (epilogue.step_count == kMaxSteps)
        return fail("attribute 'steps' has an epilogue of more than ", kMaxSteps, " steps");
      OCTAVO_TRY(read_step(word, has_gate, epilogue.steps[epilogue.step_count], declared.operand[epilogue.step_count]));
      ++epilogue.step_count;
    }
  }

  Status read_step(const char* word, bool has_gate, Step& step, int& operand) {
    for (const StepSyntax& syntax : kSteps) {
      if (!same_text(word, syntax.word) || (syntax.reads == Reads::kGate && !has_gate)) continue;
      float c[4] = {0, 0, 0, 255};
      OCTAVO_TRY(take_constants(c, syntax.constants));
      step = {.kind = syntax.kind, .a = c[0], .b = c[1], .grid = {}, .operand = nullptr, .stride = 0};
      operand = syntax.reads == Reads::kOperand ? operands_used_++
                : syntax.reads == Reads::kGate  ? NodeEpilogue::kGate
                                                : NodeEpilogue::kNone;
      const bool has_grid = step.kind == StepKind::kRound || step.kind == StepKind::kAddCodes;
      return has_grid ? make_grid("attribute 'constants'", c[0], c[1], c[2], c[3], step.grid) : Status{};
    }
    if (!*word) return fail("attribute 'steps' must end with a step that stores");
    return fail("attribute 'steps' has the unknown or misplaced step '", word, "'");
  }

  const char* take_word() {
    const char* word = next_;
    while (*next_ && *next_ != ' ') ++next_;
    if (*next_) *next_++ = '\0';
    return word;
  }

  Status take_constants(float* out, int count) {
    if (constants_used_ + count > constant_count_) return wrong_constant_count();
    for (int i = 0; i < count; ++i) out[i] = constants_[constants_used_++];
    return {};
  }
  Status wrong_constant_count() const {
    return fail("attribute 'constants' has ", constant_count_, " values, which is not what 'steps' takes");
  }

  static constexpr Index kTextCapacity = Index{16} * kMaxProjections * (kMaxSteps + 1);
  static constexpr Index kConstantCapacity = Index{4} * kMaxProjections * (kMaxSteps + 1);
  char text_[kTextCapacity] = {};
  float constants_[kConstantCapacity] = {};
  char* next_ = text_;
  Index constant_count_ = 0, constants_used_ = 0;
  int operands_used_ = 0;
};

// Leaves out the steps that are not in use, which are most of the bytes.
void copy(const Epilogue& from, Epilogue& to) {
  to.step_count = from.step_count;
  to.store = from.store;
  to.grid = from.grid;
  to.table = from.table;
  to.out = from.out;
  to.stride = from.stride;
  for (int i = 0; i < from.step_count; ++i) to.steps[i] = from.steps[i];
}

bool is_code(float value) { return value >= 0 && value <= 255 && value == static_cast<float>(static_cast<int>(value)); }

}  // namespace

Status make_grid(const char* name, float scale, float zero, float low, float high, Grid& grid) {
  if (!(scale > 0) || __builtin_isinf(scale)) return fail(name, " has a scale that is not positive and finite");
  if (!is_code(zero) || !is_code(low) || !is_code(high) || low > high) {
    return fail(name, " has a zero point or limits that are not ordered whole numbers from 0 to 255");
  }
  grid = {scale, static_cast<int>(zero), static_cast<int>(low), static_cast<int>(high)};
  return {};
}

int read_epilogues(Attributes& attributes, NodeEpilogue* epilogues, int most) {
  int count = 0;
  const Status status = EpilogueReader().read(attributes.source, epilogues, most, count);
  attributes.report(status);
  if (status.ok()) return count;
  epilogues[0] = {};
  return 1;
}

NodeEpilogue read_epilogue(Attributes& attributes) {
  NodeEpilogue declared{};
  read_epilogues(attributes, &declared, 1);
  if (declared.unbound.store == Store::kSums) attributes.report(fail("this operator cannot store sums"));
  return declared;
}

Status BoundEpilogue::bind(Call& call, const NodeEpilogue& declared, int first_operand, int output, const Shape& shape,
                           bool flat) {
  declared_ = &declared;
  copy(declared.unbound, bound_);
  bound_.stride = shape.from_end(0);
  for (int step = 0; step < bound_.step_count; ++step) {
    if (declared.operand[step] >= 0)
      OCTAVO_TRY(bind_operand(call, step, first_operand + declared.operand[step], shape, flat));
  }
  if (declared.table != NodeEpilogue::kNone) {
    OCTAVO_TRY(call.expect(first_operand + declared.table, Type::kUint8, {256}));
    bound_.table = call[first_operand + declared.table].as<uint8_t>();
  }
  return declared.is_gate ? Status{} : call.output(output, declared.type(), shape, bound_.out);
}

Status BoundEpilogue::bind_runs(Call& call, const NodeEpilogue& declared, int first_operand, const Shape& shape,
                                Index run) {
  run_ = max_of(run, 1);
  sample_rows_ = shape.rank > 2 ? shape.span(1, shape.rank - 1) : 0;
  return bind(call, declared, first_operand, 0, shape);
}

Status BoundEpilogue::bind_operand(Call& call, int step, int input, const Shape& shape, bool flat) {
  Step& reader = bound_.steps[step];
  Tensor& operand = call.inputs[input];
  OCTAVO_TRY(call.expect(input, reader.kind == StepKind::kAddCodes ? Type::kUint8 : Type::kFloat));
  if (!broadcasts_to(operand.shape, shape)) {
    return fail(call.name(input), " has shape ", operand.shape, ", which does not broadcast to the result's ", shape);
  }
  const Index rows = operand.shape.rows(), width = shape.from_end(0);
  sample_strides_[step] = 0;
  const bool is_by_row = !flat && run_ == 1 && rows > 1 && width > 1 && operand.shape.from_end(0) == 1;
  if (is_by_row && (reader.kind == StepKind::kAdd || reader.kind == StepKind::kMul)) {
    OCTAVO_TRY(call.broadcast_input(input, shape.with_last(1)));
    reader = {reader.kind == StepKind::kAdd ? StepKind::kAddByRow : StepKind::kMulByRow, 0, 0, {}, operand.data, 1};
    return {};
  }
  const bool by_sample = sample_rows_ > 1 && operand.shape.rank == shape.rank && rows > 1 && rows == operand.shape[0];
  const bool repeats = by_sample || (!flat && rows == 1);
  if (repeats) operand.shape = {rows, 1, operand.shape.from_end(0)};
  OCTAVO_TRY(call.broadcast_input(input, repeats ? Shape{rows, run_, width} : shape));
  reader.stride = repeats ? 0 : width;
  sample_strides_[step] = by_sample ? run_ * width : 0;
  reader.operand = operand.data;
  return {};
}

Epilogue BoundEpilogue::at(Index row, Index column, const float* gate, Index gate_stride) const {
  Epilogue moved;
  copy(bound_, moved);
  for (int i = 0; i < moved.step_count; ++i) {
    Step& step = moved.steps[i];
    if (declared_->operand[i] == NodeEpilogue::kGate) {
      step.operand = gate;
      step.stride = gate_stride;
    } else if (declared_->operand[i] >= 0) {
      const Index item = step.kind == StepKind::kAddCodes ? 1 : sizeof(float);
      const Index start = sample_strides_[i] ? row / sample_rows_ * sample_strides_[i] : row * step.stride;
      const bool is_by_row = step.kind == StepKind::kAddByRow || step.kind == StepKind::kMulByRow;
      step.operand = static_cast<const char*>(step.operand) + (start + (is_by_row ? 0 : column)) * item;
    }
  }
  if (moved.out) moved.out = static_cast<char*>(moved.out) + (row * moved.stride + column) * size_of(declared_->type());
  return moved;
}

Epilogue BoundEpilogue::spaced(Index row, Index column, Index spacing) const {
  Epilogue moved = at(row, column);
  moved.stride *= spacing;
  for (int i = 0; i < moved.step_count; ++i) moved.steps[i].stride *= spacing;
  return moved;
}

}  // namespace octavo
