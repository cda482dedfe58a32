"""A Paddle program and its parameters become an ONNX model."""

import onnx
from onnx import helper

from octavo.errors import ModelError
from octavo.format.packing import Array
from octavo.paddle.builder import Builder, UnsupportedError
from octavo.paddle.operators import OPERATORS
from octavo.paddle.program import MALFORMED, Program

_TYPES = {"float32": onnx.TensorProto.FLOAT, "int32": onnx.TensorProto.INT32, "int64": onnx.TensorProto.INT64}


def _refuse(unsupported: set[str]) -> None:
    if unsupported:
        raise ModelError(f"uses Paddle operators that Octavo does not translate: {', '.join(sorted(unsupported))}")


def check_supported(program: Program) -> None:
    if not program.inputs or not program.outputs:
        raise ModelError("is not a Paddle inference model: it has no inputs or no outputs")
    _refuse({op.kind for op in program.ops} - OPERATORS.keys())


def translate(program: Program, parameters: dict[str, Array], strict: bool) -> onnx.ModelProto:
    build = Builder(program, parameters, strict)
    unsupported = set()
    for op in program.ops:
        try:
            build.values[op.output] = OPERATORS[op.kind](build, op)
        except UnsupportedError as error:
            unsupported.add(f"{op.kind} {error}")
            build.values[op.output] = op.output  # Carry on, so that one message lists them all.
        except MALFORMED as error:
            raise ModelError(f"has a malformed {op.kind}: {type(error).__name__}: {str(error)[:200]}") from error
    _refuse(unsupported)
    try:
        return _assemble(build)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, *MALFORMED) as error:
        raise ModelError(f"is inconsistent, or does not match its weights: {str(error)[:200]}") from error


def _declare(program: Program, name: str, variable: str, batched: bool) -> onnx.ValueInfoProto:
    declared = program.variables[variable]
    if declared.dtype not in _TYPES:
        raise ValueError(f"{name!r} must be of type {' or '.join(_TYPES)}")
    shape = [
        size if size >= 0 else "batch" if batched and not axis else None for axis, size in enumerate(declared.shape)
    ]
    return helper.make_tensor_value_info(name, _TYPES[declared.dtype], shape)


def _assemble(build: Builder) -> onnx.ModelProto:
    program, graph = build.program, build.graph
    # Equal names promise equal sizes, which Paddle does not. Shape inference finds where the batch goes.
    for index, (name, variable) in enumerate(program.inputs.items()):
        graph.input.append(_declare(program, name, variable, batched=index == 0))
    for name, variable in program.outputs.items():
        if (result := build.tensor(build.values[variable])) != name:
            graph.node.append(helper.make_node("Identity", [result], [name], name))
        graph.output.append(_declare(program, name, variable, batched=False))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8, producer_name="octavo")
    if build.notes:
        helper.set_model_props(model, {"octavo.notes": "\n".join(sorted(build.notes))})
    onnx.checker.check_model(model)
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
