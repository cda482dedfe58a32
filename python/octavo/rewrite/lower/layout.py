"""Images keep their channels last for as long as they can.

An operator of ours is written as Transpose, operator, Transpose. The last of those is then pushed down through every
node that does not care about the order, until it meets the first Transpose of the next operator and both vanish.
The model's own Transposes are pushed likewise, where they turn tokens into an image for a convolution.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from octavo.graph.annotations import IS_FOLDABLE, Annotation
from octavo.graph.editor import Builder, Description, Editor, Operand
from octavo.graph.queries import (
    FLOAT,
    MICROSOFT,
    attribute,
    constant,
    integers,
    kind,
    operand,
    opset,
    present,
    producer,
    source,
    walk,
)
from octavo.graph.shapes.dims import Symbol, describe, dims_of, rank_of
from octavo.graph.shapes.evaluate import ELEMENTWISE
from octavo.rewrite.match.quantized import DynamicCodes, float_constant, read_activation, unsigned_codes
from octavo.rewrite.match.weights import Weight, read_weight

# Only their first input is an image.
_WITH_PARAMETERS = {"Clip", "QuantizeLinear", "Slice", "Split", "Pad", "Softmax"}
_ORDERLESS = {
    *ELEMENTWISE,
    *("Ceil", "Concat", "Cos", "Floor", "Greater", "Less", "PRelu", "Round", "Selu", "Sin", "Softsign", "Sum"),
    f"{MICROSOFT}.QuickGelu",
}
# Other nodes that can work on an image whose channels are last, if it is their first input.
_ON_IMAGES = {"AveragePool", "BatchNormalization", "DequantizeLinear", "DynamicQuantizeLinear", "MaxPool", "Resize"}
# onnxruntime transposes tensors of these types in every opset.
_TRANSPOSABLE = {
    ir.DataType[name]
    for name in ("BOOL", "DOUBLE", "FLOAT", "FLOAT16", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32")
}

# This Transpose takes the channels of one of our operators' results back to the front.
_RESTORES_ORDER = Annotation[ir.Node, bool]("restores order", False)
_LEADS_TO_CONVOLUTION = Annotation[ir.Node, bool]("leads to a convolution", False)
# This node of onnxruntime's has been moved onto images with their channels last.
IS_IN_OUR_LAYOUT = Annotation[ir.Node, bool]("is in our layout", False)
_WITH_CHANNELS_LAST = Annotation[ir.Value, ir.Value | None]("with channels last", None)


def to_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def to_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def _moved(axis: int, rank: int) -> int:
    return to_first(rank)[axis % rank]


def has_channels_last(value: ir.Value | None) -> bool:
    """Whether one of our operators has made this value with its channels last."""
    node = producer(value, "Transpose", "DequantizeLinear")
    return node is not None and (
        _RESTORES_ORDER[node] or (kind(node) != "Transpose" and has_channels_last(node.inputs[0]))
    )


def channels_first(build: Builder, value: ir.Value, rank: int) -> ir.Value:
    """Codes are moved before they are dequantized, so that the next layer sees that its input is quantized."""
    if codes := unsigned_codes(value):
        moved = build.op("DequantizeLinear", channels_first(build, codes.value, rank), *codes.grid.operands())
        build.editor.prune(value)
        return moved
    node = build.node("Transpose", value, perm=to_first(rank))
    _RESTORES_ORDER[node] = True
    return node.outputs[0]


def channels_last(build: Builder, value: ir.Value, rank: int) -> ir.Value:
    """The value as it broadcasts against an image of this rank whose channels are last. Codes are moved, not floats."""
    own = rank_of(value)
    if own is not None and all(size == 1 for size in dims_of(value) or ()):
        return value
    if (node := producer(value, "Transpose")) and list(attribute(node, "perm", ())) == to_first(rank):
        return source(node)
    known = _WITH_CHANNELS_LAST[value]
    if known is not None and known.graph is build.anchor.graph and rank_of(known) == rank:
        return known
    missing = 0 if own is None else rank - own
    node = producer(value, "DequantizeLinear")
    if (array := constant(value)) is not None:
        moved = build.editor.constant(array.reshape((1,) * missing + array.shape).transpose(to_last(rank)).copy())
    elif isinstance(dynamic := read_activation(value), DynamicCodes):
        quantizer = build.node(
            "DynamicQuantizeLinear", channels_last(build, source(dynamic.quantizer), rank), outputs=3
        )
        moved = build.op("DequantizeLinear", *quantizer.outputs)
    elif node is not None and not attribute(node, "block_size", 0) and source(node).dtype in _TRANSPOSABLE:
        axis = (
            {"axis": _moved(attribute(node, "axis", 1) % (own or rank) + missing, rank)} if _is_per_axis(node) else {}
        )
        moved = build.copy(node, [channels_last(build, source(node), rank), *node.inputs[1:]], **axis).outputs[0]
    else:
        moved = build.op("Transpose", build.unsqueeze(value, *range(missing)) if missing else value, perm=to_last(rank))
    _WITH_CHANNELS_LAST[value] = moved
    return moved


def input_image(build: Builder, rank: int) -> ir.Value:
    """The input of the convolution in front of which `build` adds nodes, with its channels last."""
    node = build.anchor
    x = source(node)
    # Branches may be written for different ranks of one value. Only one of them is taken.
    if x.graph is node.graph and all(use.node.graph is node.graph for use in x.uses()):
        describe(x, None, dims_of(x) or [Symbol() for _ in range(rank)])
    return channels_last(build, x, rank)


def result_image(convolution: ir.Node, rank: int, columns: int) -> Description:
    dims = dims_of(convolution.outputs[0]) or [Symbol() for _ in range(rank)]
    return FLOAT, [*(dims[axis] for axis in to_last(rank)[:-1]), columns]


def _is_per_axis(node: ir.Node) -> bool:
    return dims_of(node.inputs[1]) not in {(), (1,)}


def _reordered(node: ir.Node, rank: int) -> tuple[dict[int, Operand], dict[str, object]] | None:
    """The inputs and attributes that name axes, for channels last. None if they cannot be known."""
    name = kind(node)
    if name in {"Concat", "Split"} or (name == "Softmax" and opset(node) >= 13):
        return {}, {"axis": _moved(attribute(node, "axis", 0 if name == "Split" else -1), rank)}
    if name == "QuantizeLinear":
        return (
            None
            if attribute(node, "block_size", 0)
            else ({}, {"axis": _moved(attribute(node, "axis", 1), rank)} if _is_per_axis(node) else {})
        )
    if name == "Slice" and opset(node) >= 10:
        count, dtype = (dims_of(node.inputs[1]) or (None,))[0], source(node, 1).dtype
        axes = integers(node, "axes", 3) if operand(node, 3) else range(count) if isinstance(count, int) else None
        return (
            None
            if axes is None or dtype is None
            else ({3: np.array([_moved(a, rank) for a in axes], dtype.numpy())}, {})
        )
    if (
        name == "Pad"
        and opset(node) >= 11
        and operand(node, 3) is None
        and len(pads := integers(node, "pads", 1) or []) == 2 * rank
    ):
        return {1: np.array(pads).reshape(2, rank)[:, to_last(rank)].reshape(-1)}, {}
    return ({}, {}) if name in _ORDERLESS - {"DequantizeLinear"} else None


def _as_scale_and_shift(editor: Editor, node: ir.Node, rank: int) -> bool:
    """BatchNormalization, in the form that the convolution before it folds into its own scale and bias."""
    gain, bias, mean, variance = (float_constant(operand(node, i)) for i in range(1, 5))
    x = source(node)
    if gain is None or bias is None or mean is None or variance is None or x.dtype != FLOAT:
        return False
    if (
        len(node.outputs) > 1  # Before opset 14, that alone makes it train.
        or attribute(node, "training_mode", 0)
        or {a.shape for a in (gain, bias, mean, variance)} != {(gain.size,)}
    ):
        return False
    with np.errstate(all="ignore"):
        factor = gain / np.sqrt(variance.astype(np.float64) + attribute(node, "epsilon", 1e-5))
        shift = bias - mean * factor
    build = editor.before(node)
    scaled = build.node("Mul", channels_last(build, x, rank), factor.astype(np.float32))
    IS_IN_OUR_LAYOUT[scaled] = True
    y = build.op("Add", scaled.outputs[0], shift.astype(np.float32))
    editor.replace(node.outputs[0], channels_first(build, y, rank))
    return True


def _is_transpose(node: ir.Node | None, order: Callable[[int], list[int]]) -> bool:
    perm = list(attribute(node, "perm", ())) if node is not None and kind(node) == "Transpose" else []
    return len(perm) > 2 and perm == order(len(perm))


def _keeps_channels(reshape: ir.Node) -> bool:
    """Whether it only joins or splits the spatial axes."""
    before, after = dims_of(source(reshape)) or (), dims_of(reshape.outputs[0]) or ()
    has_channels = min(len(before), len(after)) > 2 and isinstance(before[1], int) and before[1] > 0
    return has_channels and before[:2] == after[:2]


def find_ways_to_convolutions(editor: Editor) -> None:
    """Goes back from each quantized convolution, through the nodes that could have their channels last."""
    convolutions = (node for node in walk(editor.model.graph) if kind(node) in {"Conv", "ConvTranspose"})
    pending = [source(node) for node in convolutions if isinstance(read_weight(source(node, 1)), Weight)]
    while pending:
        node = pending.pop().producer()
        if node is None or _LEADS_TO_CONVOLUTION[node] or IS_FOLDABLE[node]:
            continue
        name, _LEADS_TO_CONVOLUTION[node] = kind(node), True
        if name in _WITH_PARAMETERS | _ON_IMAGES or (name == "Reshape" and _keeps_channels(node)):
            pending.append(source(node))
        elif name in _ORDERLESS:
            pending += present(node.inputs)
        elif _is_transpose(node, to_first):
            _RESTORES_ORDER[node] = True


def _reshape_with_channels_last(editor: Editor, node: ir.Node) -> bool:
    """Tokens are an image with its channels last, so going from one to the other moves nothing."""
    x, result, build = source(node), node.outputs[0], editor.before(node)
    is_wanted = _LEADS_TO_CONVOLUTION[node] or all(
        kind(reader) == "Shape" or _is_transpose(reader, to_last) for reader in result.consumers()
    )
    is_offered = has_channels_last(x) or _is_transpose(x.producer(), to_first)
    if not (is_wanted and is_offered and _keeps_channels(node)) or result.is_graph_output():
        return False
    before, after = dims_of(x) or (), dims_of(result) or ()
    # A 0 in the target copies a size, which stays right: the spatial axes move alike on both sides.
    others, channels = np.array(to_last(len(after))[:-1]), np.array(before[1:2], np.int64)
    if (target := constant(source(node, 1))) is not None:
        sizes: Operand = np.concatenate([target[others], channels])
    else:
        sizes = build.op("Concat", build.op("Gather", source(node, 1), others), channels, axis=0)
    moved = channels_last(build, x, len(before))
    codes = unsigned_codes(moved)
    y = build.copy(node, [codes.value if codes else moved, sizes]).outputs[0]
    describe(y, None, [after[axis] for axis in to_last(len(after))])
    y = build.op("DequantizeLinear", y, *codes.grid.operands()) if codes else y
    editor.replace(result, channels_first(build, y, len(after)))
    editor.prune(moved)
    return True


def keep_channels_last(editor: Editor, node: ir.Node) -> bool:
    if kind(node) == "Reshape":
        return _reshape_with_channels_last(editor, node)
    name, build = kind(node), editor.before(node)
    images = [x for x in node.inputs[: 1 if name in _WITH_PARAMETERS else None] if x is not None]
    rank = next((rank_of(x) for x in images if has_channels_last(x)), None)
    if rank is None or _RESTORES_ORDER[node]:
        return False
    if name == "Shape":
        axes = to_first(rank)[attribute(node, "start", 0) : attribute(node, "end")]
        x = channels_last(build, images[0], rank)
        codes = producer(x, "DequantizeLinear")
        editor.replace(
            node.outputs[0],
            build.op("Gather", build.op("Shape", source(codes) if codes else x), np.array(axes, np.int64)),
        )
        editor.prune(x)
        return True
    if name == "Transpose":
        perm = [to_first(rank)[axis] for axis in attribute(node, "perm") or range(rank)[::-1]]
        x = channels_last(build, images[0], rank)
        editor.replace(node.outputs[0], x if perm == sorted(perm) else build.op("Transpose", x, perm=perm))
        return True
    if name == "BatchNormalization":
        return _as_scale_and_shift(editor, node, rank)
    changes = _reordered(node, rank)
    if changes is None or not all((own := rank_of(x)) is not None and own <= rank for x in images):
        return False
    if not all(value.dtype in _TRANSPOSABLE for value in (*images, *node.outputs)):
        return False
    inputs: dict[int, Operand] = dict(enumerate(node.inputs)) | changes[0]
    inputs |= {index: channels_last(build, x, rank) for index, x in enumerate(images)}
    moved = build.copy(node, [inputs.get(index) for index in range(max(inputs) + 1)], **changes[1])
    moved.name, IS_IN_OUR_LAYOUT[moved] = node.name or moved.name, True
    restored = [channels_first(build, value, rank) for value in moved.outputs]
    for old, new in zip(node.outputs, restored, strict=True):
        editor.replace(old, new)
    editor.prune(*restored)
    return True
