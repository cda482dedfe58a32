"""Orders steps so that a run crosses to onnxruntime-web as few times as it can.

Stages are counted back from the outputs: even ones are the walker's, and each odd one is an ONNX graph. Every step goes
in the last stage that its readers allow. There are then only as many graphs as the worst path through the model needs.
"""

from collections import defaultdict
from dataclasses import dataclass

import onnx_ir as ir

from octavo.graph.queries import is_constant, kind, present
from octavo.web.steps import Step


@dataclass
class ForeignGraph:
    nodes: list[ir.Node]
    inputs: list[ir.Value]
    outputs: list[ir.Value]


def schedule(steps: list[Step], outputs: list[ir.Value]) -> list[Step | ForeignGraph]:
    """Steps that no output depends on are dropped."""
    read_in: defaultdict[ir.Value, set[int]] = defaultdict(set, {value: {0} for value in outputs})
    stages: defaultdict[int, list[Step]] = defaultdict(list)
    for step in reversed(steps):
        readers = set().union(*(read_in[value] for value in step.node.outputs))
        for stage in _stages_for(step, readers) if readers else ():
            stages[stage].append(step)
            for value in present(step.inputs):
                read_in[value].add(stage)

    order: list[Step | ForeignGraph] = []
    made_before = set[ir.Value]()
    for stage in sorted(stages, reverse=True):
        if stage % 2 == 0:
            order += reversed(stages[stage])
            continue
        nodes = [step.node for step in reversed(stages[stage])]
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        read = dict.fromkeys(value for node in nodes for value in present(node.inputs))
        inputs = [value for value in read if value not in made and not is_constant(value)]
        order.append(ForeignGraph(nodes, inputs, [value for value in made if value not in made_before]))
        made_before.update(made)
    return _drop_unread_outputs(order, outputs)


def _stages_for(step: Step, readers: set[int]) -> set[int]:
    first = max(readers)
    if step.kind == "view":
        return {first}  # Either side can do it.
    if step.kind != "foreign":
        return {first + first % 2}
    if kind(step.node) == "DequantizeLinear" and all(map(is_constant, present(step.inputs))):
        # Each graph gets its own copy of a shared weight, since onnxruntime fuses only what it can see.
        return {first | 1} | {reader for reader in readers if reader % 2}
    return {first | 1}


def _drop_unread_outputs(order: list[Step | ForeignGraph], outputs: list[ir.Value]) -> list[Step | ForeignGraph]:
    wanted = set(outputs)
    for item in reversed(order):
        if isinstance(item, ForeignGraph):
            item.outputs = [value for value in item.outputs if value in wanted]
            wanted.difference_update(item.outputs)
        wanted.update(present(item.inputs))
    return order
