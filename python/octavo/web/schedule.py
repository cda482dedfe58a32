"""Orders actions so that a run crosses to onnxruntime-web as few times as it can.

The plan's walker and onnxruntime-web take turns, which are counted back from the outputs: even ones are the walker's,
and each odd one is an ONNX graph. Every action goes in the last turn that its readers allow. There are then only as
many graphs as the worst path through the model needs.
"""

from collections import defaultdict
from dataclasses import dataclass

import onnx_ir as ir

from octavo.graph.queries import is_constant, present
from octavo.web.actions import Action


@dataclass
class ForeignGraph:
    nodes: list[ir.Node]
    inputs: list[ir.Value]
    outputs: list[ir.Value]


def schedule(actions: list[Action], outputs: list[ir.Value]) -> list[Action | ForeignGraph]:
    """Actions that no output depends on are dropped."""
    read_in: defaultdict[ir.Value, set[int]] = defaultdict(set, {value: {0} for value in outputs})
    turns: defaultdict[int, list[Action]] = defaultdict(list)
    for action in reversed(actions):
        readers = set().union(*(read_in[value] for value in action.node.outputs))
        for turn in _turns_for(action, readers) if readers else ():
            turns[turn].append(action)
            for value in present(action.inputs):
                read_in[value].add(turn)

    order: list[Action | ForeignGraph] = []
    # No graph returns a value that the walker makes too, or that an earlier graph has returned.
    taken = {value for turn in turns if turn % 2 == 0 for action in turns[turn] for value in action.node.outputs}
    for turn in sorted(turns, reverse=True):
        if turn % 2 == 0:
            order += reversed(turns[turn])
            continue
        nodes = [action.node for action in reversed(turns[turn])]
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        read = dict.fromkeys(value for node in nodes for value in present(node.inputs))
        inputs = [value for value in read if value not in made and not is_constant(value)]
        order.append(ForeignGraph(nodes, inputs, [value for value in made if value not in taken]))
        taken.update(made)
    return _drop_unread_outputs(order, outputs)


def _turns_for(action: Action, readers: set[int]) -> set[int]:
    """The turns in which the action runs, given those in which it is read. A higher turn comes earlier."""
    first = max(readers)
    if action.is_fixed:
        # Each graph gets its own copy of a shared weight, since onnxruntime folds and fuses only what it can see.
        graphs = {reader for reader in readers if reader % 2}
        if graphs == readers:
            return graphs
        return graphs | {max(readers - graphs) + (action.kind == "foreign")}
    if action.runs_anywhere:
        return {first}
    return {first | 1} if action.kind == "foreign" else {first + first % 2}


def _drop_unread_outputs(order: list[Action | ForeignGraph], outputs: list[ir.Value]) -> list[Action | ForeignGraph]:
    wanted = set(outputs)
    for item in reversed(order):
        if isinstance(item, ForeignGraph):
            item.outputs = [value for value in item.outputs if value in wanted]
            wanted.difference_update(item.outputs)
        wanted.update(present(item.inputs))
    return order
