"""A stage is a few passes over the model, with the conditions that they rely on and those that they establish."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from octavo.graph.annotations import IS_FOLDABLE
from octavo.graph.editor import Editor, Rule
from octavo.graph.queries import walk

Pass = Callable[[Editor], None]
# Yields the nodes that break it. The tests check conditions around every stage; a session does not take the time.
Condition = Callable[[ir.Model], Iterator[ir.Node]]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    name: str
    passes: Sequence[Pass]
    requires: Sequence[Condition]
    ensures: Sequence[Condition]

    def run(self, editor: Editor) -> None:
        for each in self.passes:
            each(editor)


def sweep(*rules: Rule) -> Pass:
    """Offers each node, in order, to these rules, until one of them takes it.

    What follows from constants is never offered: onnxruntime computes that once, which it cannot do for our nodes.
    """

    def run(editor: Editor) -> None:
        offered = (node for node in walk(editor.model.graph) if not IS_FOLDABLE[node])
        taken = sum(any(rule(editor, node) for rule in rules) for node in offered)
        _log.debug("%s took %d nodes", ", ".join(rule.__name__ for rule in rules), taken)

    return run
