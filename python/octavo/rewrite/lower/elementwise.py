"""Element-wise work on an image that no epilogue has taken in, such as a gate or a batch norm after a Concat, becomes
an epilogue by itself: one pass over the image, in place of one for each node."""

import onnx_ir as ir

from octavo.graph.editor import Editor, Operand, like
from octavo.graph.queries import FLOAT, follows_from_constants, kind, present
from octavo.graph.shapes.dims import dims_of
from octavo.graph.shapes.evaluate import ELEMENTWISE
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.emit.quantizers import code_inputs
from octavo.rewrite.fuse.epilogue import fuse_epilogue
from octavo.rewrite.lower.layout import IS_IN_OUR_LAYOUT
from octavo.rewrite.match.activations import match_activation
from octavo.rewrite.match.quantized import unsigned_codes

_STARTS = {*ELEMENTWISE, "PRelu"} - {"DequantizeLinear", "QuantizeLinear"}


def _needs_no_copy(value: ir.Value, result: ir.Value) -> bool:
    """Whether it has the result's shape, or one pixel for all samples or for each."""
    dims = dims_of(value)
    return dims is not None and (dims == dims_of(result) or all(size == 1 for size in dims[1:-1]))


def lower_elementwise(editor: Editor, node: ir.Node) -> bool:
    if not IS_IN_OUR_LAYOUT[node] or kind(node) not in _STARTS:
        return False
    result, inputs = node.outputs[0], present(node.inputs)
    whole = [x for x in inputs if x.dtype == FLOAT and dims_of(x) == dims_of(result) and not follows_from_constants(x)]
    if not whole or not all(_needs_no_copy(x, result) for x in inputs):
        return False
    # Codes can be an operand only of a sum.
    x = next((x for x in whole if unsigned_codes(x) and kind(node) != "PRelu"), whole[0])
    # An activation may read its input several times.
    uses = list(x.uses()) if match_activation(x) else [(node, node.inputs.index(x))]
    build, codes = editor.before(node), unsigned_codes(x)
    given: dict[str, Operand] = code_inputs(build, codes) if codes else {"x": x}
    lowered = with_drafts(build.ours("Elementwise", given, [like(x)]), Draft())
    for reader, index in uses:
        reader.replace_input_with(index, lowered.outputs[0])
    has_grown = fuse_epilogue(editor, lowered)
    for reader, index in () if has_grown else uses:
        reader.replace_input_with(index, x)
    editor.prune(x, lowered.outputs[0])
    return has_grown
