"""An explanation in words and rows, the same for the terminal and the page."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from octavo.analysis.explanation import Explanation
from octavo.analysis.repetition import common_name
from octavo.report import NodeReport, summarize
from octavo.text import format_share

HEADINGS = ("node", "stock runs", "stock time", "Octavo runs", "Octavo time")


@dataclass(frozen=True)
class Row:
    """A line of the table: a heavy node, the repetitions of a layer, or the light nodes of one operator."""

    name: str
    stock: str = ""
    stock_share: float | None = None
    ours: str = ""
    share: float | None = None
    stock_kind: str = "other"  # The kind of work, as in `time_split`.
    kind: str = "other"

    def cells(self) -> tuple[str, ...]:
        return self.name, self.stock, format_share(self.stock_share), self.ours, format_share(self.share)


def _total(shares: Iterable[float | None]) -> float | None:
    known = [share for share in shares if share is not None]
    return sum(known) if known else None


def _name_of(nodes: list[NodeReport]) -> str:
    if not (name := common_name([node.name for node in nodes])) and len(nodes) > 1:
        return f"{nodes[0].name} and {len(nodes) - 1} more"
    merged = f" (+{len(nodes[0].covers) - 1})" if len(nodes[0].covers) > 1 else ""
    return name + merged + (f" x{len(nodes)}" if len(nodes) > 1 else "")


def _how_it_runs(node: NodeReport) -> str:
    return f"{node.arithmetic} {node.operator}".strip() + ("" if node.runs_in == "octavo" else " (onnxruntime's)")


def _heavy_row(nodes: list[NodeReport]) -> Row:
    first = nodes[0]
    return Row(
        _name_of(nodes),
        f"{first.stock_arithmetic} {first.stock_operator}".strip(),
        _total(node.stock_share for node in nodes),
        _how_it_runs(first),
        _total(node.share for node in nodes),
        first.stock_arithmetic,
        first.arithmetic,
    )


def _light_rows(explanation: Explanation) -> Iterator[Row]:
    """The two engines' light nodes do not pair up, so only their operators are set side by side."""
    groups, stock = defaultdict(list), dict(explanation.stock_other)
    for node in sorted(explanation.light_nodes, key=lambda node: -(node.share or 0)):
        groups[node.operator, node.runs_in].append(node)
    for (operator, _), nodes in groups.items():
        theirs, share = stock.pop(operator, None), _total(node.share for node in nodes)
        yield Row(_name_of(nodes), "" if theirs is None else operator, theirs, _how_it_runs(nodes[0]), share)
    yield from (Row("(only in stock)", operator, share) for operator, share in stock.items())


def rows(explanation: Explanation, grouped: bool) -> list[Row]:
    """The slowest first. If the model was run, each column of shares adds up to 1."""
    leaders = {name: names[0] for names in explanation.repeated for name in names} if grouped else {}
    groups = defaultdict(list)
    for node in explanation.nodes:
        groups[leaders.get(node.name, node.name)].append(node)
    every = [*map(_heavy_row, groups.values()), *_light_rows(explanation)]
    return sorted(every, key=lambda row: -max(row.share or 0, row.stock_share or 0))


def shortened(every: list[Row], most: int) -> list[Row]:
    """The first rows, and one for the rest."""
    if len(rest := every[most:]) < 2:
        return every
    stock_share, share = _total(row.stock_share for row in rest), _total(row.share for row in rest)
    return [*every[:most], Row(f"{len(rest)} more rows", stock_share=stock_share, share=share)]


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
    if explanation.milliseconds is not None:
        left = [node.share or 0 for node in explanation.nodes + explanation.light_nodes if node.runs_in != "octavo"]
        lines.append(f"Under Octavo, {sum(left):.0%} of the time is in onnxruntime's own operators.")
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
