"""What small integer tensors hold, where that is sizes of other tensors: the arithmetic that feeds a Reshape."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.annotations import Annotation
from octavo.graph.queries import SMALL, attribute, constant, is_constant, kind, present, source
from octavo.graph.shapes import dims as algebra
from octavo.graph.shapes.dims import Dim, Dims, Symbol, dims_of, is_size
from octavo.graph.shapes.evaluate import MOVERS, evaluate

INTEGERS = {ir.DataType.INT64, ir.DataType.INT32}
CONTENT = Annotation[ir.Value, Array | None]("content", None)


def content_of(value: ir.Value | None) -> Array | None:
    """An object array of dims, for an integer or boolean scalar or short vector. Unknown elements get symbols."""
    dims = dims_of(value)
    if value is None or dims is None or len(dims) > 1 or value.dtype not in {*INTEGERS, ir.DataType.BOOL}:
        return None
    length = dims[0] if dims else 1
    if not isinstance(length, int) or length > SMALL:
        return None
    if (known := constant(value)) is not None:
        return known.astype(object)
    if CONTENT[value] is None:
        unknowns = np.array([Symbol(is_size=False) for _ in range(length)], object)
        CONTENT[value] = unknowns if dims else unknowns.reshape(())
    return CONTENT[value]


def sizes_in(value: ir.Value | None) -> Dims | None:
    content = content_of(value)
    return None if content is None else tuple(content.reshape(-1).tolist())


def as_sizes(value: ir.Value | None) -> Dims | None:
    """The content of a tensor that gives a shape. The run fails unless each number is a size."""
    sizes = sizes_in(value)
    return None if sizes is None else tuple(s if is_size(s) else algebra.derived("as size", s) for s in sizes)


def _equal(a: Dim, b: Dim) -> Dim:
    if a == b or (isinstance(a, int) and isinstance(b, int)):
        return a == b
    differ_in_sign = any(is_size(x) and isinstance(y, int) and y < 0 for x, y in ((a, b), (b, a)))
    return False if differ_in_sign else Symbol(is_size=False)


def _subtract(a: Dim, b: Dim) -> Dim:
    return algebra.total([a, -b]) if isinstance(b, int) else algebra.derived("difference", a, b, is_size=False)


_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "Add": lambda a, b: algebra.total([a, b]),
    "Div": algebra.quotient,
    "Equal": _equal,
    "Mul": lambda a, b: algebra.product([a, b]),
    "Sub": _subtract,
    "Where": lambda condition, a, b: (
        Symbol(is_size(a) and is_size(b)) if isinstance(condition, Symbol) else a if condition else b
    ),
}


def trace_content(node: ir.Node) -> Array | None:
    """The content of the node's output, from that of its inputs."""
    name, output = kind(node), node.outputs[0]
    if name == "Shape":
        dims = dims_of(source(node))
        return None if dims is None else np.array(dims[attribute(node, "start", 0) : attribute(node, "end")], object)
    if output.dtype not in {*INTEGERS, ir.DataType.BOOL} or name not in {*MOVERS, *_ARITHMETIC, "Cast"}:
        return None
    moved = node.inputs if name == "Concat" or name in _ARITHMETIC else node.inputs[:1]
    contents: list[Any] = [content_of(value) for value in moved]
    if any(content is None for content in contents) or not all(map(is_constant, present(node.inputs[len(moved) :]))):
        return None
    if name == "Cast":
        # No size is large enough for int32 to change it.
        keeps = all(is_size(x) and (isinstance(x, Symbol) or x < 2**31) for x in contents[0].flat)
        lossless = output.dtype == ir.DataType.INT64 or keeps
        return contents[0] if output.dtype in INTEGERS and source(node).dtype in INTEGERS and lossless else None
    if name in MOVERS:
        return evaluate(node, [*contents, *map(constant, node.inputs[len(moved) :])])
    if len({1, *(content.size for content in contents)}) > 2:
        return None  # The run will fail.
    result = np.asarray(np.frompyfunc(_ARITHMETIC[name], len(contents), 1)(*contents), object)
    limit = 2**31 if output.dtype == ir.DataType.INT32 else 2**63
    wraps = any(isinstance(x, int) and not -limit <= x < limit for x in result.flat)
    return None if wraps else result
