"""An explanation as one page with no scripts and no links. It is built as a tree, so names cannot become markup."""

from xml.etree.ElementTree import Element, SubElement, tostring

from octavo.analysis import summary
from octavo.analysis.explanation import Explanation
from octavo.text import printable

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
p { margin: .3rem 0 } dd { margin-bottom: .6rem }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; padding: .25rem .6rem; border-bottom: 1px solid #8884 }
th, .time { white-space: nowrap } .time { width: 9rem; font-variant-numeric: tabular-nums }
.bar { display: flex; height: 1.8rem; margin-bottom: .5rem } td .bar { height: .4rem; margin: 0 }
.key { display: inline-block; width: .8rem; height: .8rem; margin: 0 1.2rem 0 .4rem }
.int8 { background: #0072b2 } .float, .mixed { background: #e69f00 } .other { background: #999 }
"""
_DOCTYPE, _TITLE = "<!doctype html>\n", "Octavo: "
_KINDS = {"int8": "heavy nodes in int8", "float": "heavy nodes in float", "other": "other nodes"}


def _add(parent: Element, tag: str, text: str = "", kind: str = "") -> Element:
    element = SubElement(parent, tag, {"class": kind} if kind else {})
    element.text = printable(text)
    return element


def _add_bar(parent: Element, widths: dict[str, float]) -> None:
    bar = _add(parent, "div", kind="bar")
    for kind, width in widths.items():
        _add(bar, "div", kind=kind).set("style", f"width: {width:.2%}")


def _add_chart(body: Element, explanation: Explanation) -> None:
    if not (split := summary.time_split(explanation)):
        return
    _add(body, "h2", "Where the time goes")
    longest = max(milliseconds for milliseconds, _ in split.values())
    for engine, (milliseconds, shares) in split.items():
        _add(body, "p", f"{engine}, {milliseconds:.2f} ms")
        _add_bar(body, {kind: share * milliseconds / longest for kind, share in shares.items()})
    legend = _add(body, "p")
    for kind, label in _KINDS.items():
        _add(_add(legend, "span", label), "span", kind=f"key {kind}")


def _add_table(body: Element, rows: list[summary.Row]) -> None:
    table = _add(body, "table")
    head = _add(table, "tr")
    for heading in summary.HEADINGS:
        _add(head, "th", heading)
    largest = max((share or 0 for row in rows for share in (row.share, row.stock_share)), default=0)
    for row in rows:
        line = _add(table, "tr")
        cells = [_add(line, "td", text) for text in row.cells()]
        for cell, kind, share in (cells[2], row.stock_kind, row.stock_share), (cells[4], row.kind, row.share):
            if share:
                cell.set("class", "time")
                _add_bar(cell, {kind: share / largest})


def render(explanation: Explanation) -> str:
    page = Element("html", lang="en")
    head, body = _add(page, "head"), _add(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", _TITLE + explanation.model)
    SubElement(head, "style").text = _STYLE
    _add(body, "h1", "How this model computes")
    for line in summary.headlines(explanation):
        _add(body, "p", line)
    _add_chart(body, explanation)
    if findings := summary.findings(explanation.nodes):
        _add(body, "h2", "Not in Octavo's integers")
        entries = _add(body, "dl")
        for why, advice in findings:
            _add(entries, "dt", why)
            _add(entries, "dd", advice)
    _add(body, "h2", "Nodes")
    _add_table(body, summary.rows(explanation, grouped=True))
    if explanation.repeated:
        details = _add(body, "details")
        _add(details, "summary", "Each repeated layer by itself")
        _add_table(details, summary.rows(explanation, grouped=False))
    return _DOCTYPE + tostring(page, encoding="unicode", method="html")


def is_page(start: bytes) -> bool:
    """Whether a file that starts so came from `render`."""
    return start.startswith(_DOCTYPE.encode()) and f"<title>{_TITLE}".encode() in start
