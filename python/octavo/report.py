"""How a heavy node computes under Octavo, and why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NodeReport:
    name: str
    operator: str
    runs_in: str  # "octavo" or "onnxruntime"
    arithmetic: str  # "int8", "float", or "as written" where that is onnxruntime's choice
    fused: str  # The steps of its epilogue.
    reason: str  # Why it is not in Octavo's integers. Empty if it is.
    advice: str = ""  # What to change about that.
    # The rest is measured, and only with `explain(..., measure=True)`.
    covers: tuple[str, ...] = ()  # The heavy nodes of the original that it computes.
    share: float | None = None  # Of the time under Octavo, from 0 to 1.
    stock_share: float | None = None  # Of the time in stock onnxruntime.
    stock_operator: str = ""  # What stock onnxruntime runs for those nodes.
    stock_arithmetic: str = ""  # "int8", "float" or "mixed"


def summarize(reports: list[NodeReport]) -> str:
    ours = [report for report in reports if report.runs_in == "octavo"]
    integer = sum(report.arithmetic == "int8" for report in ours)
    return (
        f"of {len(reports)} heavy nodes, {integer} in Octavo's integers, {len(ours) - integer} in its float, "
        f"{len(reports) - len(ours)} left to onnxruntime"
    )
