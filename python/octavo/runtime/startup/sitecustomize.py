"""`octavo run` puts this folder on PYTHONPATH, so every Python process below it starts here.

Nothing is imported until the program imports onnxruntime: it may set the environment first, or never need it.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any


def _patch() -> None:
    if importlib.util.find_spec("octavo") is None:
        print(f"octavo: not installed for {sys.executable}, so its sessions are left alone", file=sys.stderr)
        return
    import octavo

    flags = os.environ.get("OCTAVO_RUN", "").split(",")
    octavo.patch(strict="strict" in flags, quantize="quantize" in flags, skip_padding="skip_padding" in flags)
    if folder := os.environ.get("OCTAVO_RECORD"):
        importlib.import_module("octavo.runtime.recording").start(Path(folder))


class _Watcher:
    """Patches once onnxruntime has been imported; or, if Octavo is what imports it, once Octavo has."""

    def __init__(self) -> None:
        self.busy = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if self.busy or name not in {"onnxruntime", "octavo"}:
            return None
        self.busy = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.busy = False
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_then_patch(module: ModuleType) -> None:
            del loader.exec_module
            self.busy = True
            execute(module)
            _patch()

        loader.exec_module = execute_then_patch
        return spec


def _run_hidden_sitecustomize() -> None:
    others = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).parent.resolve()]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path.insert(0, _Watcher())
_run_hidden_sitecustomize()
