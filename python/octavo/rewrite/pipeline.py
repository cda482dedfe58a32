"""The graph rewriter. docs/architecture.md describes its stages."""

import onnx_ir as ir

from octavo.graph.editor import Editor, Rule, RulePass, walk
from octavo.rewrite.dialects.attention import expand_attention
from octavo.rewrite.dialects.contrib import expand_contrib
from octavo.rewrite.dialects.dynamic import expand_contrib_dynamic, normalize_integer_product
from octavo.rewrite.dialects.nbits import expand_nbits
from octavo.rewrite.dialects.qoperator import expand_qoperator
from octavo.rewrite.drafts import is_new
from octavo.rewrite.finish.guard import guard_bad_scales, guard_output_types
from octavo.rewrite.finish.pack import Packer
from octavo.rewrite.fuse.attention import fuse_attention
from octavo.rewrite.fuse.epilogue import fuse_epilogue
from octavo.rewrite.fuse.group_norm import fuse_group_norm
from octavo.rewrite.fuse.merge_projections import merge_gate, merge_projections
from octavo.rewrite.fuse.norm import extend_norm, fuse_norm, fuse_residual
from octavo.rewrite.fuse.share_quantization import share_quantization
from octavo.rewrite.fuse.split_projection import split_projection
from octavo.rewrite.lower.codes import lower_codes
from octavo.rewrite.lower.conv import lower_conv
from octavo.rewrite.lower.fuse_layout import cancel_transposes, fuse_layout
from octavo.rewrite.lower.layout import keep_channels_last
from octavo.rewrite.lower.product import lower_product
from octavo.rewrite.lower.resample import lower_resample
from octavo.rewrite.normalize.gather_first import gather_first
from octavo.rewrite.normalize.move_quantizers import move_quantizers, quantize_earlier
from octavo.rewrite.normalize.signs import normalize_signs
from octavo.rewrite.normalize.simplify import Simplify
from octavo.rewrite.normalize.uniform import make_uniform, remove_unused, tidy

_EXPANSIONS: list[Rule] = [expand_qoperator, expand_nbits, expand_contrib_dynamic, expand_contrib, expand_attention]


def _lower_images(editor: Editor, node: ir.Node) -> bool:
    """One sweep, so that the layout flows from each node to the next."""
    return lower_conv(editor, node) or lower_resample(editor, node) or keep_channels_last(editor, node)


# Each rule sees the whole model before the next one starts.
_RULES: list[Rule] = [
    normalize_integer_product,
    normalize_signs,
    move_quantizers,
    gather_first,
    fuse_norm,
    extend_norm,
    fuse_group_norm,
    fuse_attention,
    _lower_images,
    move_quantizers,
    quantize_earlier,
    lower_product,
    fuse_epilogue,
    lower_codes,
    split_projection,
    fuse_residual,
    merge_gate,
    merge_projections,
    share_quantization,
    cancel_transposes,
    fuse_layout,
    guard_bad_scales,
    guard_output_types,
    remove_unused,
]


def rewrite(model: ir.Model, strict: bool) -> bool:
    """Rewrites the model in place. Returns whether that gained anything; if not, use the original."""
    make_uniform(model)
    editor = Editor(model, strict)
    ir.passes.Sequential(Simplify(editor, _EXPANSIONS), *(RulePass(editor, rule) for rule in _RULES))(model)
    lowered = "improved" in model.meta or any(map(is_new, walk(model.graph)))
    RulePass(editor, Packer())(model)
    tidy(model)
    return lowered
