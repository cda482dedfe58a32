"""The ONNX graph under construction, and what each Paddle variable has become."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from octavo.format.packing import Array
from octavo.paddle.program import Op, Program

_LARGEST_SPELLED_OUT = 4096


@dataclass(frozen=True)
class Codes:
    """An int8 tensor of the ONNX graph. Paddle keeps the same whole numbers as floats."""

    name: str


# A tensor of the ONNX graph, or a constant, which stays an array until a node needs it.
Value = str | Codes | Array


class UnsupportedError(Exception):
    """A known operator in a variant that is not translated. The text follows its name, as in "with 16 bits"."""


class Builder:
    def __init__(self, program: Program, parameters: dict[str, Array], strict: bool) -> None:
        self.program, self.strict = program, strict
        self.graph = onnx.GraphProto(name="paddle")
        self.values: dict[str, Value] = {**parameters, **{variable: name for name, variable in program.inputs.items()}}
        self.notes: set[str] = set()
        self.producers = {op.output: op for op in program.ops}
        self.consumers: dict[str, list[Op]] = defaultdict(list)
        for op in program.ops:
            for variable in op.inputs:
                self.consumers[variable].append(op)
        self._names = {*program.inputs, *program.outputs}
        self._stored: dict[int, tuple[Array, str]] = {}  # By identity. Holding an array keeps its id from reuse.

    def _fresh(self, stem: str) -> str:
        name = f"{stem}_{len(self._names)}"
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def tensor(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, Codes):
            return self.node("Cast", value.name, to=onnx.TensorProto.FLOAT)
        if id(value) not in self._stored:
            self._stored[id(value)] = value, self._store(value)
        return self._stored[id(value)][1]

    def _store(self, array: Array) -> str:
        if array.size > _LARGEST_SPELLED_OUT and not any(array.strides):  # One value, broadcast.
            fill = numpy_helper.from_array(np.array([array.flat[0]]))
            return self.node("ConstantOfShape", np.array(array.shape, np.int64), value=fill)
        name = self._fresh("constant")
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def node(self, op_type: str, *inputs: Value | float, **attributes: Any) -> str:
        """Plain numbers become float32 scalars."""
        names = [self.tensor(np.array(x, np.float32) if isinstance(x, int | float) else x) for x in inputs]
        output = self._fresh(op_type)
        self.graph.node.append(helper.make_node(op_type, names, [output], output, **attributes))
        return output

    def operand(self, op: Op, index: int = 0) -> Value:
        return self.values[op.inputs[index]]

    def shape(self, op: Op, index: int = 0) -> list[int]:
        value = self.operand(op, index)
        return list(value.shape) if isinstance(value, np.ndarray) else self.program.variables[op.inputs[index]].shape

    def setting(self, op: Op, index: int, *names: str) -> Array:
        """A constant that is an operand in some versions of Paddle, and an attribute in others."""
        if index >= len(op.inputs) or not op.inputs[index]:
            return np.asarray(op.attributes[next((name for name in names if name in op.attributes), names[0])])
        value = self.values.get(op.inputs[index])
        if not isinstance(value, np.ndarray):
            raise UnsupportedError(f"whose {names[0]} is computed at run time")
        return value

    def integers(self, op: Op, index: int, *names: str) -> list[int]:
        return [int(x) for x in self.setting(op, index, *names).reshape(-1)]

    def number(self, op: Op, index: int, name: str) -> float:
        return float(self.setting(op, index, name).item())
