"""Our nodes while they can still grow: their weights and epilogues stay Python objects until pack.py writes them."""

from dataclasses import dataclass, field

import onnx_ir as ir

from octavo.format.block_packing import BlockMatrix
from octavo.format.convolution import Convolution
from octavo.format.epilogue import MAX_OPERANDS, MAX_STEPS, STORE, Step
from octavo.format.packing import Array, Int8Matrix
from octavo.graph.editor import Editor, Operand
from octavo.graph.queries import DOMAIN, present

# Where the operands of steps begin among each operator's inputs. An operator that is not here takes none.
FIRST_OPERAND = {
    "AveragePool": 3,
    "BlockConv": 5,
    "BlockLinear": 5,
    "Combine": 6,
    "Conv": 8,
    "ConvTranspose": 8,
    "DepthwiseConv": 8,
    "FloatLinear": 3,
    "Linear": 8,
    "MatMul": 6,
    "ResizeLinear": 4,
    "Softmax": 2,
}
PROJECTIONS = ("BlockLinear", "FloatLinear", "Linear")


@dataclass
class Chain:
    """How one output comes to be: a product with `weight`, if there is one, then `bias`, `steps` and `store`."""

    weight: Int8Matrix | BlockMatrix | Array | None = None
    bias: Array | None = None
    steps: list[Step] = field(default_factory=list)
    store: Step = STORE
    convolution: Convolution | None = None

    @property
    def columns(self) -> int:
        assert self.weight is not None
        return self.weight.shape[1]


def is_new(node: ir.Node | None, *op_types: str) -> bool:
    """Nodes of a model that was optimized before are packed already, and are left alone."""
    return (
        node is not None and node.domain == DOMAIN and "new" in node.meta and (not op_types or node.op_type in op_types)
    )


def chains_of(node: ir.Node) -> list[Chain]:
    chains: list[Chain] = node.meta.get("chains", [])
    return chains


def with_chains(node: ir.Node, *chains: Chain) -> ir.Node:
    node.meta["chains"] = list(chains)
    return node


def operands_of(node: ir.Node) -> list[ir.Value]:
    return present(node.inputs[FIRST_OPERAND[node.op_type] :]) if node.op_type in FIRST_OPERAND else []


def has_room(node: ir.Node, steps: int, operands: int = 0) -> bool:
    limit = MAX_OPERANDS if node.op_type in FIRST_OPERAND else 0
    return len(chains_of(node)[0].steps) + steps <= MAX_STEPS and len(operands_of(node)) + operands <= limit


def add_operand(editor: Editor, node: ir.Node, operand: Operand) -> None:
    editor.set_input(node, FIRST_OPERAND[node.op_type] + len(operands_of(node)), operand)
