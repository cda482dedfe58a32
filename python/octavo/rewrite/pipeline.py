"""The rewriter's stages, in order. docs/architecture.md describes them."""

import onnx_ir as ir

from octavo.graph.editor import Editor
from octavo.graph.heavy_nodes import is_quantized
from octavo.graph.queries import walk
from octavo.rewrite import conditions
from octavo.rewrite.dialects.expansion import Originals, expand_at_once, expand_integer_product
from octavo.rewrite.drafts import is_new
from octavo.rewrite.finish.body_constants import copy_constants_into_bodies
from octavo.rewrite.finish.pack import pack
from octavo.rewrite.finish.shapes import declare_shapes, hide_sizes
from octavo.rewrite.finish.tidy import remove_unused, tidy
from octavo.rewrite.fuse.attention import fuse_attention
from octavo.rewrite.fuse.epilogue import fuse_epilogue
from octavo.rewrite.fuse.group_norm import fuse_group_norm
from octavo.rewrite.fuse.join_convolutions import join_inputs, join_phases
from octavo.rewrite.fuse.merge_projections import merge_gate, merge_projections
from octavo.rewrite.fuse.norm import extend_norm, fuse_norm, fuse_residual
from octavo.rewrite.fuse.rotation import fuse_rotation
from octavo.rewrite.fuse.share_quantization import share_quantization
from octavo.rewrite.fuse.split_projection import split_convolution, split_projection
from octavo.rewrite.fuse.static_attention import fuse_static_attention
from octavo.rewrite.guard.fusions import (
    guard_bad_scales,
    guard_clamps,
    guard_hidden_activations,
    guard_leftovers,
    guard_reductions,
    guard_unusual_scales,
    note_shared_results,
)
from octavo.rewrite.guard.moves import (
    guard_bodies,
    guard_empty_reshapes,
    guard_quantizers,
    guard_traced_outputs,
    guard_transposes,
    guard_unusual_codes,
)
from octavo.rewrite.lower.attention import round_attention
from octavo.rewrite.lower.codes import cut_codes_first, look_up_floats, lower_codes
from octavo.rewrite.lower.conv import lower_conv
from octavo.rewrite.lower.elementwise import lower_elementwise
from octavo.rewrite.lower.float_conv import find_integer_networks
from octavo.rewrite.lower.fuse_layout import cancel_transposes, fuse_layout
from octavo.rewrite.lower.layout import find_ways_to_convolutions, keep_channels_last
from octavo.rewrite.lower.product import lower_product
from octavo.rewrite.lower.quantize_earlier import merge_transposes, quantize_earlier
from octavo.rewrite.lower.resample import lower_resample
from octavo.rewrite.lower.resample_volume import lower_volume_resample
from octavo.rewrite.lower.softmax import lower_softmax
from octavo.rewrite.lower.tied_embedding import tie_embedding
from octavo.rewrite.normalize.declare import declare_like_onnxruntime
from octavo.rewrite.normalize.float16 import widen_node
from octavo.rewrite.normalize.float_activations import keep_exposed_floats, note_requests
from octavo.rewrite.normalize.gather_first import gather_first
from octavo.rewrite.normalize.join_padding import join_padding
from octavo.rewrite.normalize.move_quantizers import move_quantizers
from octavo.rewrite.normalize.signs import normalize_signs
from octavo.rewrite.normalize.simplify import simplify
from octavo.rewrite.normalize.undo_joins import undo_joins
from octavo.rewrite.normalize.uniform import make_uniform
from octavo.rewrite.padding.packing import leave_out_padding
from octavo.rewrite.stage import Stage, sweep

_SOUND = (conditions.in_order, conditions.names_are_unique, conditions.new_nodes_are_valid)


def _simplify(editor: Editor) -> None:
    def widen_and_expand(editor: Editor, node: ir.Node) -> bool:
        return widen_node(editor, node) or expand_at_once(editor, node)

    simplify(editor, widen_and_expand if is_quantized(editor.model) else expand_at_once)


# These run again if an expansion has to be undone.
LOWERING_STAGES = (
    Stage(
        "simplify",
        [_simplify],
        requires=_SOUND,
        ensures=(*_SOUND, conditions.constants_are_initializers),
    ),
    Stage(
        "normalize",
        [
            *map(sweep, (expand_integer_product, normalize_signs, undo_joins, move_quantizers, join_padding)),
            *map(sweep, (tie_embedding, gather_first)),
            keep_exposed_floats,
            find_integer_networks,
        ],
        requires=(*_SOUND, conditions.constants_are_initializers),
        ensures=(*_SOUND, conditions.dialects_are_expanded, conditions.activations_are_unsigned),
    ),
    Stage(
        "recognize",
        [*map(sweep, (fuse_norm, extend_norm, fuse_group_norm, fuse_attention))],
        requires=(*_SOUND, conditions.dialects_are_expanded, conditions.products_are_plain),
        ensures=_SOUND,
    ),
    Stage(
        "lower",
        [
            find_ways_to_convolutions,
            # In one sweep, so that the layout flows from node to node.
            sweep(lower_conv, lower_resample, lower_volume_resample, keep_channels_last),
            sweep(move_quantizers),  # The changes of layout have brought quantizers together.
            sweep(lower_softmax),
            # Before the epilogues grow, so that they can take the quantizers in.
            *map(sweep, (quantize_earlier, cut_codes_first, merge_transposes)),
            sweep(lower_product),
            sweep(fuse_epilogue),
            sweep(split_convolution),
            *map(sweep, (lower_codes, lower_elementwise, look_up_floats)),  # For what no epilogue has taken.
            remove_unused,
        ],
        requires=(*_SOUND, conditions.dialects_are_expanded, conditions.activations_are_unsigned),
        ensures=(*_SOUND, conditions.products_are_decided, conditions.one_draft_each),
    ),
)
FINISHING_STAGES = (
    Stage(
        "attend",
        [sweep(round_attention), leave_out_padding],
        requires=(*_SOUND, conditions.products_are_decided, conditions.one_draft_each),
        ensures=(*_SOUND, conditions.one_draft_each),
    ),
    Stage(
        "merge",
        [
            *map(sweep, (split_projection, fuse_residual, merge_gate, merge_projections)),
            sweep(share_quantization),  # After the merges, which leave fewer readers.
            sweep(fuse_rotation),
            *map(sweep, (cancel_transposes, fuse_layout, fuse_static_attention, join_inputs, join_phases)),
        ],
        requires=(*_SOUND, conditions.nothing_is_temporary, conditions.one_draft_each),
        ensures=_SOUND,
    ),
    Stage(
        "guard",
        [
            *map(sweep, (guard_bad_scales, guard_leftovers, guard_reductions, guard_quantizers)),
            guard_bodies,
            sweep(guard_unusual_scales),
            sweep(guard_hidden_activations, guard_unusual_codes, guard_clamps),
            sweep(guard_traced_outputs, guard_empty_reshapes),
            guard_transposes,
            hide_sizes,
            remove_unused,
        ],
        requires=(*_SOUND, conditions.products_are_decided),
        ensures=(*_SOUND, conditions.nothing_is_unused),
    ),
    Stage(
        "pack",
        [pack, declare_shapes, copy_constants_into_bodies, lambda editor: tidy(editor.model)],
        requires=(*_SOUND, conditions.nothing_is_unused),
        ensures=(*_SOUND, conditions.nothing_is_temporary, conditions.nodes_are_packed),
    ),
)


def rewrite(model: ir.Model, strict: bool, float_activations: bool = False, skip_padding: bool = False) -> bool:
    """Rewrites the model in place. Returns whether that gained anything; if not, use the original.

    With `float_activations`, weight-only layers do not round theirs.
    With `skip_padding`, outputs may be zeros at padded positions.
    """
    make_uniform(model)
    declare_like_onnxruntime(model)
    note_requests(model, float_activations)
    note_shared_results(model)
    originals = Originals(model)
    while True:
        editor = Editor(model, strict, skip_padding)
        for stage in LOWERING_STAGES:
            stage.run(editor)
        if not originals.undo_unlowered():
            break
    for stage in FINISHING_STAGES:
        stage.run(editor)
    return editor.has_gained or any(map(is_new, walk(model.graph)))
