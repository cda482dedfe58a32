"""The custom-op library, for sessions that Octavo does not make itself."""

import sys
from pathlib import Path

import onnxruntime as ort

from octavo import _native

_FILE_NAMES = {"darwin": "liboctavo.dylib", "win32": "octavo.dll"}


def library_path() -> str:
    """The shared library to register with onnxruntime, from any language. It has no Python in it."""
    return str(Path(_native.__file__).with_name(_FILE_NAMES.get(sys.platform, "liboctavo.so")))


def register(options: ort.SessionOptions) -> ort.SessionOptions:
    """Lets sessions made with these options open optimized models. Registering twice does no harm."""
    _native.isa()  # A wrong OCTAVO_ISA is a ValueError here, and one of onnxruntime's own errors below.
    options.register_custom_ops_library(library_path())
    return options
