"""The custom-op library, and sessions that open a model as it stands."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as bindings

from octavo import _native
from octavo.errors import ModelError
from octavo.text import squeezed

_FILE_NAMES = {"darwin": "liboctavo.dylib", "win32": "octavo.dll"}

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


def register(options: ort.SessionOptions) -> ort.SessionOptions:
    """Lets sessions made with these options open optimized models. Registering twice does no harm."""
    _native.isa()  # A wrong OCTAVO_ISA is a ValueError here, and one of onnxruntime's own errors below.
    options.register_custom_ops_library(library_path())
    return options


@contextmanager
def opening(name: str) -> Iterator[None]:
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
        return squeezed(error)[:400]
    return None
