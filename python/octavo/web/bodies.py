"""Keeps the rewriter out of If, Loop and Scan: their bodies run in onnxruntime-web, which cannot load our operators."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx
import onnx_ir as ir

from octavo.errors import ModelError
from octavo.graph.annotations import Annotation
from octavo.graph.queries import DOMAIN, present, subgraphs

SEALED = "ai.octavo.sealed"


class _Seal(NamedTuple):
    original: onnx.NodeProto
    names: list[str | None]  # Of the sealed node's inputs and outputs, as the original has them.


_SEAL = Annotation[ir.Node, _Seal | None]("seal", None)


def seal_bodies(graph: ir.Graph) -> None:
    """Replaces each node that has bodies with an opaque one, whose inputs are all that the node and its bodies read."""
    for node in list(graph):
        inner = [each for body in subgraphs(node) for each in body.all_nodes()]
        if any(each.domain == DOMAIN for each in inner):
            raise ModelError(f"the body of {node.op_type} {node.name!r} is already optimized; give the original model")
        if not subgraphs(node):
            continue
        read = list(dict.fromkeys(v for each in (node, *inner) for v in present(each.inputs) if v.graph is graph))
        sealed = ir.Node(SEALED, node.op_type, read, num_outputs=len(node.outputs), name=node.name, version=1)
        original = ir.serde.serialize_node(node)
        for each in inner:
            each.resize_inputs(0)
        ir.convenience.replace_nodes_and_values(graph, node, [node], [sealed], node.outputs, sealed.outputs)
        _SEAL[sealed] = _Seal(original, [value.name for value in (*read, *sealed.outputs)])


def serialize_node(node: ir.Node) -> onnx.NodeProto:
    """A sealed node comes back as it was, but with the names that its values have now."""
    if (seal := _SEAL[node]) is None:
        return ir.serde.serialize_node(node)
    proto = seal.original
    now = [value.name or "" for value in (*present(node.inputs), *node.outputs)]
    renamed = dict(zip(seal.names, now, strict=True))
    for each in _with_inner_nodes(proto):
        for names in each.input, each.output:
            names[:] = [renamed.get(name, name) for name in names]
    return proto


def _with_inner_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    yield node
    for attribute in node.attribute:
        for body in attribute.g, *attribute.graphs:
            for inner in body.node:
                yield from _with_inner_nodes(inner)
