"""Sessions for measuring, whose failures are one line."""

from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from octavo.files import model_files
from octavo.files.feeds import Feed
from octavo.files.sources import as_given
from octavo.library import RUNTIME_ERRORS, StockSession
from octavo.session import InferenceSession
from octavo.text import squeezed


def quiet_options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # An idle pool must not slow the next engine.
    return options


def open_stock(source: model_files.ModelSource, options: ort.SessionOptions) -> ort.InferenceSession:
    return StockSession(as_given(source), options, ["CPUExecutionProvider"], enable_fallback=0)


def open_octavo(source: model_files.ModelSource, options: ort.SessionOptions, strict: bool) -> ort.InferenceSession:
    return InferenceSession(source, options, ["CPUExecutionProvider"], strict=strict, enable_fallback=0)


def run(session: ort.InferenceSession, feed: Feed, name: str) -> dict[str, Any]:
    """The outputs by name. Of the feed, the session gets what it takes."""
    taken = {entry.name for entry in (*session.get_inputs(), *session.get_overridable_initializers())}
    try:
        results = session.run(None, {key: value for key, value in feed.items() if key in taken})
    except RUNTIME_ERRORS as error:
        shapes = ", ".join(f"{key}={'x'.join(map(str, value.shape))}" for key, value in feed.items())
        cause = squeezed(error)[-300:]
        raise ValueError(f"{name} does not run on {shapes}; give --shape or --inputs that suit it: {cause}") from error
    return dict(zip((entry.name for entry in session.get_outputs()), results, strict=True))


def stage(model: ir.Model, folder: str, stem: str) -> Path:
    """Writes an edited model where a session can open it, whatever its size."""
    path = Path(folder, f"{stem}.onnx")
    model_files.write(model, path, f"{stem}.onnx.data")
    return path
