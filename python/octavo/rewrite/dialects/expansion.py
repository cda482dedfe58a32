"""Expands the nodes of dialects, and undoes the expansions that no later rule lowered.

By then other rules have changed an expansion's neighbours: moved its quantizers, flipped its signs, transposed its
input. So it is not patched back. The lowering starts again from a copy of the graph, and leaves that node as it is.
"""

from collections.abc import Callable

import onnx_ir as ir

from octavo.graph.annotations import IS_FOLDABLE, STANDS_FOR, Annotation
from octavo.graph.editor import Editor, like
from octavo.graph.queries import kind, walk
from octavo.graph.reasons import REASON, Reason, Remedy, refuse
from octavo.graph.shapes.dims import describe
from octavo.rewrite.dialects import attention, contrib, dynamic, einsum, group_query, nbits, qoperator, recurrent
from octavo.rewrite.dialects.spelling import Speller, Spelling

Expansions = dict[str, Callable[[Speller], Spelling]]

_AT_ONCE: Expansions = {
    **attention.EXPANSIONS,
    **contrib.EXPANSIONS,
    **dynamic.EXPANSIONS,
    **einsum.EXPANSIONS,
    **group_query.EXPANSIONS,
    **nbits.EXPANSIONS,
    **qoperator.EXPANSIONS,
    **recurrent.EXPANSIONS,
}
_INTEGER_PRODUCTS: Expansions = dict.fromkeys(("ConvInteger", "MatMulInteger"), dynamic.spell_integer_product)

_ORIGINAL = Annotation[ir.Node, ir.Node | None]("original", None)  # The same node in the untouched copy.
_IS_UNDONE = Annotation[ir.Node, bool]("is undone", False)
_NOT_LOWERED = Reason("Octavo has no operator for this form of it", Remedy.NONE)
# Undoing one expansion may keep another from being lowered. After this many attempts all are undone, to bound the time.
_MOST_ATTEMPTS = 4


class Originals:
    """An untouched copy of a model's graph, which shares its tensors. A model without a dialect's node needs none."""

    def __init__(self, model: ir.Model) -> None:
        self._model, self._attempts = model, 1
        has_dialect = any(kind(node) in _AT_ONCE or kind(node) in _INTEGER_PRODUCTS for node in walk(model.graph))
        self._copy = model.graph.clone() if has_dialect else None
        self._link()

    def _link(self) -> None:
        if self._copy is not None:
            for node, original in zip(walk(self._model.graph), walk(self._copy), strict=True):
                _ORIGINAL[node] = original

    def undo_unlowered(self) -> bool:
        """If any temporary node is left, puts the untouched graph back in the model, and returns True."""
        left = [(node, original) for node in walk(self._model.graph) if (original := STANDS_FOR[node])]
        if self._copy is None or not left:
            return False
        for node, original in left:
            _IS_UNDONE[original] = True
            for each in node, *node.outputs[0].consumers():
                REASON[original] = REASON[original] or REASON[each]
        self._attempts += 1
        if self._attempts == _MOST_ATTEMPTS:
            for original in walk(self._copy):
                _IS_UNDONE[original] = True
        self._model.graph = self._copy.clone()
        self._link()
        return True


def _expand(editor: Editor, node: ir.Node, expansions: Expansions) -> bool:
    spell, original = expansions.get(kind(node)), _ORIGINAL[node]
    if spell is None or original is None or IS_FOLDABLE[node]:
        return False
    spelling = spell(Speller(editor, node, original))
    if spelling is None:
        return False
    if isinstance(spelling, Reason):
        return refuse(node, spelling)
    for old, new in spelling.items():
        if _IS_UNDONE[node]:
            describe(old, *like(new))  # The nodes after it still learn their types and dims.
        else:
            editor.replace(old, new)
    editor.prune(*spelling.values())
    return refuse(node, _NOT_LOWERED) if _IS_UNDONE[node] else True


def expand_at_once(editor: Editor, node: ir.Node) -> bool:
    """While types are being inferred, so that they flow on through operators that ONNX does not know."""
    return _expand(editor, node, _AT_ONCE)


def expand_integer_product(editor: Editor, node: ir.Node) -> bool:
    """Afterwards, since it takes in the nodes that scale its sums."""
    return _expand(editor, node, _INTEGER_PRODUCTS)
