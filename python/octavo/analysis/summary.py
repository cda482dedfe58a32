"""An explanation in words and rows, the same for the terminal and the page."""

from collections import defaultdict

from octavo.analysis.explanation import Explanation
from octavo.report import NodeReport, summarize

HEADINGS = ("node", "stock runs", "stock time", "Octavo runs", "Octavo time")


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def by_time(nodes: list[NodeReport]) -> list[NodeReport]:
    return sorted(nodes, key=lambda node: -(node.stock_share or node.share or 0))


def cells(node: NodeReport) -> tuple[str, ...]:
    name = node.name + (f" (+{len(node.covers) - 1})" if len(node.covers) > 1 else "")
    ours = f"{node.arithmetic} {node.operator}" + ("" if node.runs_in == "octavo" else " (onnxruntime's)")
    stock = f"{node.stock_arithmetic} {node.stock_operator}".strip()
    return name, stock, percent(node.stock_share), ours, percent(node.share)


def time_split(explanation: Explanation) -> dict[str, tuple[float, dict[str, float]]]:
    """For each engine that ran: its milliseconds, and their shares by kind of work."""
    nodes = explanation.nodes
    engines = {
        "stock": (explanation.stock_milliseconds, [(n.stock_arithmetic, n.stock_share or 0) for n in nodes]),
        "Octavo": (explanation.milliseconds, [(n.arithmetic, n.share or 0) for n in nodes]),
    }
    split = {}
    for engine, (milliseconds, shares) in engines.items():
        if milliseconds is not None:
            integer = sum(share for kind, share in shares if kind == "int8")
            heavy = sum(share for _, share in shares)
            split[engine] = milliseconds, {"int8": integer, "float": heavy - integer, "other": max(0, 1 - heavy)}
    return split


def headlines(explanation: Explanation) -> list[str]:
    lines = [f"{explanation.model}: {summarize(explanation.nodes)}."]
    for engine, (milliseconds, shares) in time_split(explanation).items():
        others = explanation.stock_other if engine == "stock" else explanation.other
        largest = ", ".join(f"{operator} {share:.0%}" for operator, share in list(others.items())[:3])
        lines.append(
            f"{engine}: {milliseconds:.2f} ms profiled; heavy nodes {shares['int8']:.0%} in int8 and "
            f"{shares['float']:.0%} in float, other nodes {shares['other']:.0%}" + (f" ({largest})" if largest else "")
        )
    return lines + [f"Note: {note}" for note in explanation.notes]


def findings(nodes: list[NodeReport]) -> list[tuple[str, str]]:
    """Each reason once, with what to change; the costliest first."""
    groups = defaultdict(list)
    for node in nodes:
        if node.reason:
            groups[node.reason, node.advice].append(node)
    found = []
    for (reason, advice), group in sorted(groups.items(), key=lambda item: -sum(n.share or 0 for n in item[1])):
        who = group[0].name + (f" and {len(group) - 1} more" if len(group) > 1 else "")
        cost = "" if group[0].share is None else f" ({sum(n.share or 0 for n in group):.0%} of Octavo's time)"
        found.append((f"{who}{cost}: {reason}.", f"What to change: {advice}."))
    return found
