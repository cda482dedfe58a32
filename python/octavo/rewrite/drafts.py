"""Octavo's nodes while rules can still change them: weights and epilogues stay Python objects until they are packed."""

from dataclasses import dataclass, field

import onnx_ir as ir

from octavo.format.block_packing import BlockMatrix
from octavo.format.convolution import Convolution
from octavo.format.epilogue import STORE, Step
from octavo.format.operators import MAX_STEPS, SCHEMAS
from octavo.format.packing import Array, Int8Matrix
from octavo.graph.annotations import IS_NEW, Annotation
from octavo.graph.editor import Editor, Operand
from octavo.graph.queries import DOMAIN, named_inputs

# The operators that can compute several projections of one input, each with a draft of its own.
PROJECTIONS = ("BlockLinear", "FloatLinear", "Linear")


@dataclass
class Draft:
    """How one output comes to be: a product with `weight`, if there is one, then `bias`, `steps` and `store`."""

    weight: Int8Matrix | BlockMatrix | Array | None = None
    bias: Array | None = None
    steps: list[Step] = field(default_factory=list)
    store: Step = STORE
    convolution: Convolution | None = None
    # In the place of `weight`: matrices that are packed one after another, and into which no rule folds anything.
    matrices: tuple[Int8Matrix | BlockMatrix, ...] = ()
    has_epilogue: bool = True

    @property
    def columns(self) -> int:
        assert self.weight is not None
        return self.weight.shape[1]


_DRAFTS = Annotation[ir.Node, tuple[Draft, ...]]("drafts", ())
_OPERAND_NAMES = {op_type: schema.numbered("operand") for op_type, schema in SCHEMAS.items()}


def is_new(node: ir.Node | None, *op_types: str) -> bool:
    """Whether this rewrite made the node, and it is one of Octavo's. Those of a saved model are packed already."""
    return node is not None and node.domain == DOMAIN and IS_NEW[node] and (not op_types or node.op_type in op_types)


def drafts_of(node: ir.Node) -> tuple[Draft, ...]:
    return _DRAFTS[node]


def with_drafts(node: ir.Node, *drafts: Draft) -> ir.Node:
    _DRAFTS[node] = drafts
    return node


def operand_names(node: ir.Node) -> list[str]:
    """Operands are the inputs that an epilogue's steps read, in the order of the steps."""
    return _OPERAND_NAMES[node.op_type]


def operands_of(node: ir.Node) -> list[ir.Value]:
    return [value for name, value in named_inputs(node).items() if name in operand_names(node)]


def has_room(node: ir.Node, steps: int, operands: int = 0) -> bool:
    (draft,) = drafts_of(node)
    return len(draft.steps) + steps <= MAX_STEPS and len(operands_of(node)) + operands <= len(operand_names(node))


def add_operand(editor: Editor, node: ir.Node, operand: Operand) -> None:
    editor.set_input(node, operand_names(node)[len(operands_of(node))], operand)
