"""A decoder reads its prompt once, and then takes one step with its cache for every token. Both are worth timing."""

from dataclasses import replace

import onnx_ir as ir

from octavo.analysis import engines
from octavo.analysis.explanation import Explanation
from octavo.files.caches import carried_outputs, fixed_room, is_cache, next_token_feed
from octavo.files.feeds import Feed
from octavo.library import opening

HEADING = "The next token, with the cache that this run gave:"


def feed_after(model: ir.Model, path: str, feed: Feed, strict: bool) -> Feed | None:
    """The inputs of the step that follows `feed`. None unless the model is a decoder whose cache grows or slides."""
    if not (carried := carried_outputs(model.graph)):
        return None
    with opening(path):
        session = engines.open_octavo(path, engines.quiet_options(0), strict)
    outputs = engines.run(session, feed, path)
    cache = {name: outputs[present] for name, present in carried.items()}
    grows = any(array.size > feed[name].size for name, array in cache.items())
    slides = any(is_cache(value) and fixed_room(value) for value in model.graph.inputs)
    return next_token_feed(feed, cache) if grows or slides else None


def with_note(first: Explanation, later: Explanation) -> Explanation:
    """For a page, which shows one run."""
    in_stock = f", and {later.stock_milliseconds:.3g} ms in stock" if later.stock_milliseconds else ""
    note = f"This page shows the prompt. The next token takes {later.milliseconds:.3g} ms{in_stock}."
    return replace(first, notes=[*first.notes, note])
