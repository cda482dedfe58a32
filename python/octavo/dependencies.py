"""Importing the parts of Octavo that need onnx, which is slow to import and need not be installed."""

import gc
import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

# The modules that an installation with --no-deps lacks, and the packages that bring them.
_PACKAGES = {
    "onnx": "onnx",
    "onnx_ir": "onnx-ir",
    "platformdirs": "platformdirs",
    "psutil": "psutil",
    "rich": "rich",
}
_SYMPY_FUNCTIONS = {"Max", "Min", "Mod", "floor", "sqrt"}  # onnx_ir puts these in a table as it is imported.
_lock = threading.RLock()


class MissingPackageError(ImportError):
    """Says what to install."""


class _LateSympy(ModuleType):
    """Takes sympy's place inside onnx_ir, and imports the real one when it is first used.

    sympy takes longer to import than all the rest, and onnx_ir needs it only for arithmetic on sizes.
    """

    def __init__(self) -> None:
        super().__init__("sympy")
        self._importer = threading.get_ident()
        self.__spec__ = None

    def withdraw(self) -> None:
        self._importer = 0
        if sys.modules.get("sympy") is self:
            del sys.modules["sympy"]

    def __getattr__(self, name: str) -> Any:
        if name in _SYMPY_FUNCTIONS and threading.get_ident() == self._importer:
            return lambda *arguments: getattr(self, name)(*arguments)
        self.withdraw()
        return getattr(importlib.import_module("sympy"), name)


def _import_onnx_ir() -> None:
    importlib.import_module("onnx")  # First, so that the stand-in is in place only briefly.
    stand_in = _LateSympy()
    sys.modules.setdefault("sympy", stand_in)
    try:
        importlib.import_module("onnx_ir")
    finally:
        stand_in.withdraw()


@contextmanager
def naming_missing_packages() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (missing := (error.name or "").partition(".")[0]) not in _PACKAGES:
            raise
        raise MissingPackageError(
            f"{missing} is not installed, so Octavo can only run saved models; "
            f"for the rest, run: pip install {' '.join(_PACKAGES.values())} 'ml_dtypes!=0.7.0'",
            name=missing,
        ) from None


@contextmanager
def collector_paused() -> Iterator[None]:
    """Imports and rewriting make many objects and free few, so looking for garbage meanwhile is wasted time.

    Those objects also stay in the youngest generation, which can be collected without visiting the program's own.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def importing_the_rewriter() -> Iterator[None]:
    """Goes around the first import of a module that needs onnx."""
    with naming_missing_packages(), collector_paused():
        if "onnx_ir" not in sys.modules:
            with _lock:
                _import_onnx_ir()
        yield
