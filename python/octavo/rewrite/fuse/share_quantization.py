"""Rows are quantized where they are made, if a Norm makes them, and only once if several products read them."""

import onnx_ir as ir

from octavo.graph.editor import Description, Editor, like
from octavo.graph.queries import FLOAT, UINT8, attribute, attributes_of, named_input, named_inputs, source
from octavo.graph.shapes.dims import dims_of
from octavo.rewrite.drafts import is_new


def _quantizes_rows(node: ir.Node, x: ir.Value) -> bool:
    """A product that takes outliers out needs the floats."""
    reads_floats = is_new(node, "Linear") and named_input(node, "x") is x and not named_input(node, "x_scale")
    return reads_floats and not attribute(node, "outlier_ratio")


def share_quantization(editor: Editor, node: ir.Node) -> bool:
    if not is_new(node, "Linear") or not _quantizes_rows(node, x := source(node)):
        return False
    readers = [reader for reader in x.consumers() if _quantizes_rows(reader, x) and reader.graph is node.graph]
    dims, norm = dims_of(x), x.producer()
    grid = dims and (*dims[:-1], 1)
    outputs: list[Description] = [(UINT8, dims), (FLOAT, grid), (UINT8, grid)]
    if (
        norm is not None
        and is_new(norm, "Norm")
        and x is norm.outputs[0]
        and attribute(norm, "axes") == 1
        and not attribute(norm, "gives_codes")
    ):
        keeps_floats = len(x.uses()) > len(readers) or x.is_graph_output()
        kept = norm.outputs[0 if keeps_floats else 1 :]
        attributes = attributes_of(norm) | {
            "gives_floats": keeps_floats,
            "gives_codes": True,
        }
        maker = editor.before(norm).ours("Norm", named_inputs(norm), [*map(like, kept), *outputs], **attributes)
        maker.name = norm.name
    elif len(readers) > 1:
        maker, kept = editor.before(node).ours("DynamicQuantize", {"x": x}, outputs, per_row=True), ()
    else:
        return False
    for reader in readers:
        for name, value in zip(("x", "x_scale", "x_zero"), maker.outputs[-3:], strict=True):
            editor.set_input(reader, name, value)
    for old, new in zip(kept, maker.outputs, strict=False):
        editor.replace(old, new)
    return True
