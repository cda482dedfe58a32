"""`octavo run --record`: saves the feeds that a program gives its sessions, as samples for `octavo quantize`."""

import hashlib
import itertools
import os
import sys
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from octavo.library import StockSession
from octavo.text import one_line

_ALL_UP_TO, _IN_EACH_DOUBLING = 32, 4


def _is_kept(number: int) -> bool:
    """The first runs, and then ever fewer, so that a long job is sampled throughout and fills no disk."""
    return number <= _ALL_UP_TO or number % (2 ** (number.bit_length() - 1) // _IN_EACH_DOUBLING) == 0


def _folder_name(session: ort.InferenceSession) -> str:
    """Many models are called model.onnx, so the name ends in a digest of the path, or else of the bytes."""
    if not hasattr(session, "_octavo_recorded_as"):
        path = session._model_path and Path(session._model_path).absolute()
        digest = hashlib.sha256(os.fsencode(path) if path else session._model_bytes).hexdigest()[:8]
        session._octavo_recorded_as = f"{path.stem[:100] if path else 'model'}-{digest}"
    return str(session._octavo_recorded_as)


def _as_array(value: Any) -> np.ndarray[Any, Any]:
    array = np.asarray(value.numpy() if isinstance(value, ort.OrtValue) else value)
    return array.astype(str) if array.dtype == object and all(isinstance(x, str) for x in array.flat) else array


def _write(path: Path, feed: Mapping[str, Any]) -> None:
    """Whole or not at all, and readable only by its owner. `numpy.savez` would fail on an input named "file"."""
    descriptor, staged = tempfile.mkstemp(prefix=".", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file, zipfile.ZipFile(file, "w") as archive:
            for name, value in feed.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, _as_array(value), allow_pickle=False)
        Path(staged).replace(path)
    finally:
        Path(staged).unlink(missing_ok=True)


class _Recorder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._failed: set[str] = set()

    def record(self, session: ort.InferenceSession, feed: Mapping[str, Any]) -> None:
        """The program goes on whatever happens here."""
        name = _folder_name(session)
        if name in self._failed or not _is_kept(number := next(self._counters[name])):
            return
        folder = self._folder / name
        try:
            folder.mkdir(0o700, exist_ok=True)
            _write(folder / f"{number:06}-{os.urandom(4).hex()}.npz", feed)  # Other processes count too.
        except (OSError, ValueError, RuntimeError) as error:
            self._failed.add(name)
            print(one_line(f"octavo: cannot record in {folder}: {error}"), file=sys.stderr)
        else:
            if number == 1:
                print(one_line(f"octavo: recording feeds in {folder}"), file=sys.stderr)

    def around(self, run: Callable[..., Any], keyword: str) -> Callable[..., Any]:
        @wraps(run)
        def run_and_record(session: ort.InferenceSession, *arguments: Any, **keywords: Any) -> Any:
            results = run(session, *arguments, **keywords)
            if type(session) is not StockSession:  # Those are Octavo's own trials.
                self.record(session, arguments[1] if len(arguments) > 1 else keywords[keyword])
            return results

        return run_and_record


def start(folder: Path) -> None:
    """For the rest of this process."""
    recorder = _Recorder(folder)
    for method, keyword in ("run", "input_feed"), ("run_with_ort_values", "input_dict_ort_values"):
        setattr(ort.InferenceSession, method, recorder.around(getattr(ort.InferenceSession, method), keyword))
