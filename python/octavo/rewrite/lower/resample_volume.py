"""Pools and resizes of volumes of a fixed size, between 3-D convolutions.

Each of them is separable. So it becomes one operator on every plane, taken as an image, and another along the depth,
for which a whole plane is one pixel.
"""

import math

import onnx_ir as ir

from octavo.graph.editor import Builder, Editor, Operand
from octavo.graph.queries import FLOAT, UINT8, attribute, constant, is_used, kind, operand, source
from octavo.graph.shapes.dims import Dim, Symbol, describe, dims_of
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.emit.quantizers import code_inputs
from octavo.rewrite.lower.layout import channels_first, channels_last, has_channels_last
from octavo.rewrite.lower.resample import Plan, plan_resample
from octavo.rewrite.match.quantized import unsigned_codes

_RANK = 5
_Attributes = dict[str, object]


def _fixed_sizes(value: ir.Value) -> list[int] | None:
    """Channels, depth, height and width."""
    dims = dims_of(value) or ()
    sizes = [size for size in dims[1:] if isinstance(size, int) and size > 0]
    return sizes if len(sizes) == len(dims) - 1 == _RANK - 1 else None


def _split(node: ir.Node, plan: Plan, before: list[int], after: list[int]) -> tuple[_Attributes, _Attributes] | None:
    """The attributes for the planes, and those for the depth."""
    attributes = plan[1]
    if kind(node) != "Resize":
        lists = {name: values for name, values in attributes.items() if isinstance(values, list)}
        return (
            attributes | {name: values[1:] for name, values in lists.items()},
            attributes | {name: values[:1] for name, values in lists.items()},
        )
    # Only with whole factors is it the same whether a model gives scales or sizes.
    factors = [float(new // old) for old, new in zip(before[1:], after[1:], strict=True)]
    scales = constant(operand(node, 2))
    is_whole = [old * factor for old, factor in zip(before[1:], factors, strict=True)] == after[1:]
    if not is_whole or attribute(node, "axes") or (plan[2] is None and (scales is None or list(scales[2:]) != factors)):
        return None
    return attributes | {"scales": factors[1:]}, attributes | {"scales": [1.0, factors[0]]}


def _viewed(build: Builder, x: ir.Value, leading: Dim, *sizes: int) -> ir.Value:
    return describe(build.reshape(x, -1, *sizes), None, (leading, *sizes))


def lower_volume_resample(editor: Editor, node: ir.Node) -> bool:
    x = operand(node, 0)
    if x is None or not has_channels_last(x) or x.dtype not in {FLOAT, UINT8} or any(map(is_used, node.outputs[1:])):
        return False
    before, after = _fixed_sizes(x), _fixed_sizes(node.outputs[0])
    plan = before and after and plan_resample(node, _RANK)
    if not (before and after and plan) or (parts := _split(node, plan, before, after)) is None:
        return False
    op_type, build = plan[0], editor.before(node)
    if (mixes := op_type in {"AveragePool", "ResizeLinear"}) and x.dtype == UINT8:
        return False

    moved = channels_last(build, source(node), _RANK)
    codes, batch = unsigned_codes(moved), (dims_of(x) or (0,))[0]
    grid: dict[str, Operand] = code_inputs(build, codes) if codes and mixes else {}
    y = codes.value if codes else moved

    def apply(attributes: _Attributes, leading: Dim, given: list[int], made: list[int]) -> ir.Value:
        inputs = grid | {"x": _viewed(build, y, leading, *given)}
        lowered = build.ours(op_type, inputs, [(FLOAT if mixes else y.dtype, [leading, *made])], **attributes)
        grid.clear()
        return (with_drafts(lowered, Draft()) if mixes else lowered).outputs[0]

    channels, plane = before[0], before[0] * math.prod(after[2:])
    y = apply(parts[0], Symbol(), [*before[2:], channels], [*after[2:], channels])
    y = apply(parts[1], batch, [before[1], plane], [after[1], plane])
    y = _viewed(build, y, batch, *after[1:], channels)
    if codes and not mixes:
        y = build.op("DequantizeLinear", y, *codes.grid.operands())
    editor.replace(node.outputs[0], channels_first(build, y, _RANK))
    editor.prune(moved)
    return True
