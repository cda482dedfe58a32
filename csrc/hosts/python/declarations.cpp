#include "hosts/python/declarations.h"

#include <span>

#include "ops/core/node_epilogue.h"
#include "ops/image/choices.h"

namespace py = pybind11;
using namespace py::literals;

namespace octavo {
namespace {

py::tuple tuple_of(std::span<const char* const> names) {
  py::list list;
  for (const char* name : names) list.append(name);
  return {list};
}

const char* name_of(Product product) {
  constexpr const char* kNames[] = {"none", "floats", "int8 weights", "block weights", "activations"};
  return kNames[static_cast<int>(product)];
}

}  // namespace

void add_declarations(py::module_& module) {
  py::dict operators, steps;
  for (const OperatorDefinition* const* each = kOperators; *each; ++each) {
    const OperatorDefinition& definition = **each;
    const std::span inputs(definition.inputs, definition.input_count);
    operators[definition.name] = py::make_tuple(tuple_of(inputs), name_of(definition.product));
  }
  for (const StepSyntax& step : kSteps) steps[step.word] = step.reads == Reads::kOperand;

  module.attr("FORMAT") = kFormat;
  module.attr("OPERATORS") = operators;
  module.attr("STEP_READS_OPERAND") = steps;
  module.attr("CHOICES") = py::dict("coordinates"_a = tuple_of(kCoordinateNames),
                                    "rounding"_a = tuple_of(kRoundingNames), "same"_a = tuple_of(kPaddingNames));
  module.attr("LIMITS") =
      py::dict("rank"_a = kMaxRank, "steps"_a = kMaxSteps, "projections"_a = kMaxProjections, "window"_a = kMaxWindow,
               "panel"_a = kPanel, "quad"_a = kQuad, "channel_wrap"_a = kChannelWrap,
               "min_activation_block"_a = kMinActivationBlock, "max_activation_block"_a = kMaxActivationBlock,
               "hiding_bias"_a = static_cast<int>(kHidingBias), "exact_depth"_a = kDeepestExactSum);
}

}  // namespace octavo
