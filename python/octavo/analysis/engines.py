"""Sessions for measuring, whose failures are one line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from octavo.files import model_files, serializing
from octavo.files.feeds import Feed
from octavo.files.staging import staging_folder
from octavo.library import RUNTIME_ERRORS, StockSession
from octavo.session import InferenceSession
from octavo.text import format_shapes, squeezed


def quiet_options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # An idle pool must not slow the next engine.
    return options


def open_stock(source: model_files.ModelSource, options: ort.SessionOptions) -> ort.InferenceSession:
    return StockSession(model_files.as_given(source), options, ["CPUExecutionProvider"], enable_fallback=0)


def open_octavo(
    source: model_files.ModelSource, options: ort.SessionOptions, strict: bool, quantize: bool = False
) -> ort.InferenceSession:
    providers = ["CPUExecutionProvider"]
    return InferenceSession(source, options, providers, strict=strict, quantize=quantize, enable_fallback=0)


def bare_call(session: ort.InferenceSession, feed: Feed) -> Callable[[], list[Any]]:
    """A run with nothing around it. Of the feed, the session gets what it takes."""
    types = {entry.name: entry.type for entry in (*session.get_inputs(), *session.get_overridable_initializers())}
    taken = {key: value for key, value in feed.items() if key in types}
    # The saved form of a decoder may have a narrower cache than its original.
    narrowed = {
        key: x.astype("float16")
        for key, x in taken.items()
        if (types[key], x.dtype.name) == ("tensor(float16)", "float32")
    }
    return partial(session.run, None, taken | narrowed)


def run(session: ort.InferenceSession, feed: Feed, name: str) -> dict[str, Any]:
    """The outputs by name."""
    try:
        results = bare_call(session, feed)()
    except RUNTIME_ERRORS as error:
        shapes = format_shapes({key: value.shape for key, value in feed.items()})
        cause = squeezed(error)[-300:]
        raise ValueError(f"{name} does not run on {shapes}; give --shape or --inputs that suit it: {cause}") from error
    return dict(zip((entry.name for entry in session.get_outputs()), results, strict=True))


@contextmanager
def staged(model: ir.Model, growth: int = 1) -> Iterator[str | bytes]:
    """An edited model, in a form that a session opens. Only one that is too large for bytes is written to disk."""
    if serializing.fits_one_file(model, growth):
        yield serializing.to_bytes(model)
        return
    with staging_folder() as folder:
        serializing.write(model, folder / "model.onnx", "model.onnx.data")
        yield str(folder / "model.onnx")
