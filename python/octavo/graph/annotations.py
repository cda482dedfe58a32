"""What the rewriter knows about a node or a value, beyond what the model says. None of it is saved."""

from typing import Generic, TypeVar

import onnx_ir as ir

Owner = TypeVar("Owner", ir.Node, ir.Value)
T = TypeVar("T")

_HOLDING_WEIGHTS: list[str] = []


class Annotation(Generic[Owner, T]):
    """One typed fact, read as `FACT[node]` and written as `FACT[node] = ...`. A clone of a graph shares its facts."""

    def __init__(self, name: str, default: T, holds_weights: bool = False) -> None:
        self._key, self._default = f"octavo: {name}", default
        if holds_weights:
            _HOLDING_WEIGHTS.append(self._key)

    def __getitem__(self, owner: Owner) -> T:
        fact: T = owner.meta.data.get(self._key, self._default)
        return fact

    def __setitem__(self, owner: Owner, fact: T) -> None:
        owner.meta.data[self._key] = fact


def release_weights(value: ir.Value) -> None:
    """For a value that has left the graph. It is part of a cycle, so it is itself freed only much later."""
    for key in _HOLDING_WEIGHTS:
        value.meta.data.pop(key, None)


# No rule may read this node: it is invalid, or has something that Octavo does not know.
IS_OPAQUE = Annotation[ir.Node, bool]("is opaque", False)
# ONNX's inference refuses this node, given the sizes that we know. Its kernel may still run.
FAILS_INFERENCE = Annotation[ir.Node, bool]("fails inference", False)
# The rewriter made this node. Octavo's nodes in a model that was optimized before are not new.
IS_NEW = Annotation[ir.Node, bool]("is new", False)
# onnxruntime will compute this node once, when it opens the model.
IS_FOLDABLE = Annotation[ir.Node, bool]("is foldable", False)
# A temporary node is part of this dialect node's expansion. Unless it is lowered, that expansion is undone.
STANDS_FOR = Annotation[ir.Node, ir.Node | None]("stands for", None)
