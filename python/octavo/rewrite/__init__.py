"""The graph rewriter. docs/architecture.md describes its stages."""

import onnx_ir as ir

from octavo.rewrite.chains import is_new
from octavo.rewrite.editor import Editor, Rule, RulePass, walk
from octavo.rewrite.expand_attention import expand_attention
from octavo.rewrite.expand_contrib import expand_contrib
from octavo.rewrite.expand_nbits import expand_nbits
from octavo.rewrite.expand_qoperator import expand_qoperator
from octavo.rewrite.fuse_attention import fuse_attention
from octavo.rewrite.fuse_epilogue import fuse_epilogue
from octavo.rewrite.fuse_group_norm import fuse_group_norm
from octavo.rewrite.fuse_layout import cancel_transposes, fuse_layout
from octavo.rewrite.fuse_norm import extend_norm, fuse_norm, fuse_residual
from octavo.rewrite.gather_first import gather_first
from octavo.rewrite.guard import guard_bad_scales, guard_output_types
from octavo.rewrite.layout import keep_channels_last
from octavo.rewrite.lower_codes import lower_codes
from octavo.rewrite.lower_conv import lower_conv
from octavo.rewrite.lower_product import lower_product
from octavo.rewrite.lower_resample import lower_resample
from octavo.rewrite.merge_projections import merge_gate, merge_projections
from octavo.rewrite.move_quantizers import move_quantizers, quantize_earlier
from octavo.rewrite.normalize_dynamic import expand_contrib_dynamic, normalize_integer_product
from octavo.rewrite.normalize_signs import normalize_signs
from octavo.rewrite.pack import Packer
from octavo.rewrite.share_quantization import share_quantization
from octavo.rewrite.simplify import Simplify
from octavo.rewrite.split_projection import split_projection
from octavo.rewrite.tidy import make_uniform, remove_unused, tidy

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
