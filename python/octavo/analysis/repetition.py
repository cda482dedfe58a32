"""Finds the layers that a model repeats: those whose names differ only in their numbers, and that do the same work."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

import onnx_ir as ir

from octavo.graph.queries import is_constant, present
from octavo.report import NodeReport

_NUMBER = re.compile(r"(\d+)")
_SIZES = {ir.AttributeType.INT, ir.AttributeType.INTS}


def _work(node: ir.Node) -> Hashable:
    """Its sizes, and the shapes of its weights. A quantized weight may be a node away."""
    sizes = sorted((name, str(item.value)) for name, item in node.attributes.items() if item.type in _SIZES)
    inputs = present(node.inputs)
    inputs += [x for value in inputs[1:] if (maker := value.producer()) for x in present(maker.inputs[:1])]
    shapes = (x.const_value.shape.numpy() for x in inputs if is_constant(x) and x.const_value is not None)
    return *sizes, *(shape for shape in shapes if len(shape) > 1)


def repeated_layers(model: ir.Model, reports: Sequence[NodeReport]) -> list[list[str]]:
    """The names in each group of two or more."""
    nodes = {node.name: node for node in model.graph.all_nodes()}
    groups = defaultdict(list)
    for report in reports:
        how = report.operator, report.runs_in, report.arithmetic, report.reason, report.stock_operator
        groups[_NUMBER.sub("0", report.name), *how, _work(nodes[report.name])].append(report.name)
    return [names for names in groups.values() if len(names) > 1]


def common_name(names: Sequence[str]) -> str:
    """With a star for each number in which they differ. Empty if they differ in more than numbers."""
    if len({_NUMBER.sub("0", name) for name in names}) != 1:
        return ""
    pieces = zip(*map(_NUMBER.split, names), strict=True)
    return "".join(alike[0] if len(set(alike)) == 1 else "*" for alike in pieces)
