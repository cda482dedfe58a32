"""A Pad of zeros in front of a convolution becomes the convolution's own padding, which costs no pass of its own.

TensorFlow's "same" padding and causal convolutions are exported like that.
"""

import numpy as np
import onnx_ir as ir

from octavo.graph.editor import Editor, make_attribute
from octavo.graph.queries import attribute, constant, integers, kind, operand, producer, sole_consumer, source
from octavo.graph.shapes.dims import fixed_dims
from octavo.rewrite.match.convolutions import read_window
from octavo.rewrite.match.quantized import Codes, DynamicCodes, float_constant, grid_of, read_activation


def _nodes_back_to_pad(x: ir.Value) -> tuple[list[ir.Node], int] | None:
    """Those that lead to x, from the last one to the Pad; and the value that stands for zero at the Pad."""
    nodes: list[ir.Node] = []
    zero, grid = 0, None
    while node := producer(x, "DequantizeLinear", "Pad", "QuantizeLinear", "Transpose"):
        nodes.append(node)
        if kind(node) == "Pad":
            return (nodes, zero) if all(sole_consumer(each.outputs[0]) for each in nodes) else None
        if kind(node) == "QuantizeLinear":
            if grid_of(node) != grid:
                return None
            zero = 0
        elif kind(node) == "DequantizeLinear":
            activation = read_activation(x)
            if isinstance(activation, DynamicCodes):
                nodes.append(activation.quantizer)  # Its range includes zero in any case.
            elif isinstance(activation, Codes):
                grid = activation.grid
                zero = int(grid.operands(activation.value.dtype)[1])
            else:
                return None
        x = source(nodes[-1])
    return None


def _fill_of(pad: ir.Node) -> float | None:
    if attribute(pad, "mode", "constant") != "constant":
        return None
    if (value := operand(pad, 2)) is None:
        return float(attribute(pad, "value", 0))
    fill = float_constant(value) if constant(value) is None else constant(value)
    return float(fill.item()) if fill is not None and fill.size == 1 else None


def _pads_of(pad: ir.Node, rank: int) -> np.ndarray | None:
    """[before or after, axis]"""
    given, pads = integers(pad, "pads", 1), np.zeros((2, rank), np.int64)
    axes = integers(pad, "axes", 3) if operand(pad, 3) else range(rank)
    if given is None or axes is None or len(given) != 2 * len(axes) or not all(-rank <= axis < rank for axis in axes):
        return None
    pads[:, list(axes)] = np.reshape(given, (2, -1))
    return pads


def join_padding(editor: Editor, node: ir.Node) -> bool:
    shape = fixed_dims(source(node, 1)) if kind(node) == "Conv" else None
    if not shape or (found := _nodes_back_to_pad(source(node))) is None:
        return False
    (*between, pad), zero = found
    window, pads = read_window(node, shape[2:]), _pads_of(pad, len(shape))
    if pads is None or _fill_of(pad) != zero or window.fault(most_axes=3) or window.auto_pad.startswith("SAME"):
        return False
    for each in reversed(between):
        if kind(each) == "Transpose":
            pads = pads[:, list(attribute(each, "perm") or range(len(shape))[::-1])]
    joined = pads[:, 2:] + np.reshape(window.pads, (2, -1))
    # With more padding than this, an empty image would have a result, which a convolution does not give.
    most = (np.array(window.kernel) - 1) * window.dilations
    if pads[:, :2].any() or (pads < 0).any() or (joined.sum(0) > most).any():
        return False
    build, values = editor.before(node), [source(pad)]
    for each in reversed(between):
        values = list(build.copy(each, [*values, *each.inputs[len(values) :]]).outputs)
    editor.set_input(node, 0, values[0])
    node.attributes.pop("auto_pad", None)
    node.attributes["pads"] = make_attribute("pads", joined.reshape(-1).tolist())
    return True
