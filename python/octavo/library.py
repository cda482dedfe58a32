"""The custom-op library, and sessions that open a model as it stands."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as bindings

from octavo import _native
from octavo.errors import ModelError
from octavo.text import squeezed
from octavo.wire import field

_FILE_NAMES = {"darwin": "liboctavo.dylib", "win32": "octavo.dll"}
_probing = threading.RLock()  # Reading options changes them for a moment, and threads may share them.

# onnxruntime's errors share no base class but Exception.
RUNTIME_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    *(kind for kind in vars(bindings).values() if isinstance(kind, type) and issubclass(kind, Exception)),
)


class StockSession(ort.InferenceSession):  # type: ignore[misc]
    """onnxruntime's session, which `octavo.patch` leaves alone."""


def library_path() -> str:
    """The shared library to register with onnxruntime, from any language. It has no Python in it."""
    return str(Path(_native.__file__).with_name(_FILE_NAMES.get(sys.platform, "liboctavo.so")))


def config_entry(options: ort.SessionOptions, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None


def load_only(options: ort.SessionOptions, node: bytes = b"") -> Any:
    """Loads a graph with at most one node, without initializing it, and returns onnxruntime's inner session object.

    This is the only way to copy the options, or to learn which custom operators they have.
    """
    # The numbers are those of onnx.proto: a graph with a name, two opsets, and IR version 7.
    opsets = field(8, field(2, 13)) + field(8, field(1, b"ai.octavo") + field(2, 1))
    model = field(1, 7) + field(7, field(2, b"probe") + (node and field(1, node))) + opsets
    with _probing:
        profiling, options.enable_profiling = options.enable_profiling, False  # It would leave a file behind.
        try:
            return bindings.InferenceSession(options, model, False, False)
        finally:
            options.enable_profiling = profiling


def _lacks_operators(options: ort.SessionOptions) -> bool:
    try:
        load_only(options, field(2, b"y") + field(4, b"Dequantize") + field(7, b"ai.octavo"))
    except RUNTIME_ERRORS as error:
        return "is not a registered" in str(error)
    return False


def register(options: ort.SessionOptions) -> ort.SessionOptions:
    """Lets sessions made with these options open optimized models. Registering twice does no harm."""
    _native.isa()  # A wrong OCTAVO_ISA is a ValueError here, and one of onnxruntime's own errors below.
    with _probing:
        # The library leaves a mark in the options, so that it adds its operators only once. But a copy from
        # get_session_options has the mark without the operators. An entry cannot be removed, so such a mark is
        # cancelled by a second entry, and the library then uses the same name with one more "+".
        mark = "octavo.registered"
        while config_entry(options, f"{mark}.cancelled"):
            mark += "+"
        if config_entry(options, mark):
            if not _lacks_operators(options):
                return options
            options.add_session_config_entry(f"{mark}.cancelled", "1")
        options.register_custom_ops_library(library_path())
    return options


@contextmanager
def opening(name: str) -> Iterator[None]:
    """Turns onnxruntime's refusal of a model into a ModelError that names it."""
    try:
        yield
    except RUNTIME_ERRORS as error:
        raise ModelError(f"onnxruntime cannot open {name}: {squeezed(error)[:400]}") from error


def refusal(model: str | bytes) -> str | None:
    """Why onnxruntime does not open the model, if it does not."""
    options = register(ort.SessionOptions())
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        StockSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)
    except RUNTIME_ERRORS as error:
        return squeezed(error)
    return None
