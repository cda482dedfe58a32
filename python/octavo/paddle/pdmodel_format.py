"""`.pdmodel`: a protobuf message whose operators have named slots, and older names than in `.json`."""

from typing import Any

from google.protobuf.message import DecodeError

from octavo.errors import ModelError
from octavo.paddle.messages import DTYPES, decode
from octavo.paddle.program import MALFORMED, Op, Program, Variable

_KINDS = {
    "elementwise_add": "add",
    "elementwise_div": "divide",
    "elementwise_mul": "multiply",
    "elementwise_sub": "subtract",
    "fill_constant": "full",
    "flatten_contiguous_range": "flatten",
    "flatten": "flatten2",  # Flattens to a matrix, unlike its namesake in `.json`.
    "hard_sigmoid": "hardsigmoid",
    "hard_swish": "hardswish",
    "matmul_v2": "matmul",
    "reshape2": "reshape",
    "squeeze2": "squeeze",
    "transpose2": "transpose",
    "unsqueeze2": "unsqueeze",
}
_ATTRIBUTES = {
    "data_layout": "data_format",
    "dropout_implementation": "mode",
    "dropout_prob": "p",
    "trans_x": "transpose_x",
    "trans_y": "transpose_y",
    "transpose_X": "transpose_x",
    "transpose_Y": "transpose_y",
}
# The slots of each operand, where they are not X and Y. A bar separates a slot's spellings.
_SLOTS = {
    "batch_norm": "X Mean Variance Scale Bias",
    "clip": "X Min Max",
    "conv2d": "Input Filter Bias",
    "depthwise_conv2d": "Input Filter Bias",
    "dequantize_linear": "X Scale",
    "full": "ShapeTensor|ShapeTensorList ValueTensor",
    "quantize_linear": "X Scale",
    "reshape": "X Shape|ShapeTensor",
    "scale": "X ScaleTensor",
    "unsqueeze": "X AxesTensor|AxesTensorList",
}


def parse_pdmodel(data: bytes) -> Program:
    try:
        return _program(decode("Program", data).blocks[0])
    except (DecodeError, *MALFORMED) as error:
        raise ModelError("is not a Paddle inference model, or is cut short") from error


def _program(block: Any) -> Program:
    program = Program()
    for variable in block.variables:
        if variable.type.HasField("dense"):
            tensor = variable.type.dense.tensor
            name = _text(variable.name)
            program.variables[name] = Variable(DTYPES.get(tensor.dtype, ""), list(tensor.shape))
            if variable.persistable:
                program.parameters[name] = name
    ops = [_op(message) for message in block.ops]
    for op in sorted((op for op in ops if op.kind in {"feed", "fetch"}), key=lambda op: op.attributes["col"]):
        if op.kind == "feed":
            program.inputs[op.output] = op.output
        else:
            program.outputs[op.inputs[0]] = op.inputs[0]
    program.ops = [op for op in ops if op.kind not in {"feed", "fetch"}]
    return program


def _text(value: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode()


def _op(message: Any) -> Op:
    kind = _KINDS.get(message.kind, _text(message.kind))
    slots = {slot.name: slot.variables for slot in (*message.inputs, *message.outputs)}
    attributes = {}
    for attribute in message.attributes:
        values = [value for field, value in attribute.ListFields() if field.name != "name"]
        value = values[0] if values else []
        name = _ATTRIBUTES.get(attribute.name, attribute.name)
        attributes[name] = value if isinstance(value, int | float | str) else list(value)

    def operand(spellings: str) -> str:
        # A list of tensors gets a name that no variable has, and so is refused as not constant.
        return next((",".join(slots[name]) for name in spellings.split("|") if slots.get(name)), "")

    return Op(kind, [operand(slot) for slot in _SLOTS.get(kind, "X Y").split()], operand("Out|Output|Y"), attributes)
