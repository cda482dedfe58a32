"""Reads the attributes of an LSTM or a GRU, for the rewriter and for the quantizer."""

from dataclasses import dataclass

import onnx_ir as ir

from octavo.format.operators import MAX_EXACT_DEPTH
from octavo.graph.queries import attribute, constant, operand
from octavo.graph.shapes.dims import rank_of

DYNAMIC_LSTM = "DynamicQuantizeLSTM"

_DIRECTIONS = ("forward", "reverse", "bidirectional")  # As the saved format numbers them.
_ACTIVATIONS = {"GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_PEEPHOLES = 7


@dataclass(frozen=True)
class Cell:
    op_type: str  # "LSTM" or "GRU"
    units: int
    direction: str
    linear_before_reset: bool

    @property
    def gates(self) -> int:
        return 4 if self.op_type == "LSTM" else 3

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    @property
    def states(self) -> tuple[str, ...]:
        return ("h", "c") if self.op_type == "LSTM" else ("h",)

    def attributes(self) -> dict[str, int | None]:
        """Those of Octavo's operator."""
        return {
            "units": self.units,
            "direction": _DIRECTIONS.index(self.direction),
            "linear_before_reset": self.linear_before_reset or None,
        }


def read_cell(node: ir.Node) -> Cell | str:
    """Or why Octavo's operators cannot compute it."""
    op_type, direction = "GRU" if node.op_type == "GRU" else "LSTM", attribute(node, "direction", "forward")
    cell = Cell(op_type, attribute(node, "hidden_size", 0), direction, bool(attribute(node, "linear_before_reset")))
    usual, peepholes = _ACTIVATIONS[op_type] * cell.directions, operand(node, _PEEPHOLES)
    if direction not in _DIRECTIONS or rank_of(operand(node, 0)) not in {None, 3}:
        return "its direction or its input's shape is not a recurrent layer's"
    if not 0 < cell.units <= MAX_EXACT_DEPTH:
        return f"its hidden_size is not from 1 to {MAX_EXACT_DEPTH}"
    if [name.lower() for name in attribute(node, "activations") or usual] != usual:
        return "its activations are not sigmoid and tanh"
    if peepholes is not None and ((array := constant(peepholes)) is None or array.any()):
        return "it has peepholes"
    if "clip" in node.attributes:
        return "it clips its gates"
    if attribute(node, "input_forget"):
        return "it couples its input and forget gates"
    return "it has its batch first, which onnxruntime does not run" if attribute(node, "layout") else cell
