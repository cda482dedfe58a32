"""Reading onnxruntime's SessionOptions, which can be neither listed nor pickled."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnxruntime as ort

# An entry can be read only by its key.
_KNOWN_ENTRIES = (
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op.allow_spinning",
    "session.intra_op.allow_spinning",
    "session.model_external_initializers_file_folder_path",
    "session.set_denormal_as_zero",
    "session.x64quantprecision",
)

Readable = tuple[dict[str, Any], dict[str, str]]


def read(options: ort.SessionOptions) -> Readable:
    """Leaves out `optimized_model_filepath`, or every copy of a session would write that one file."""
    names = [name for name, member in vars(ort.SessionOptions).items() if isinstance(member, property) and member.fset]
    entries = {}
    for key in _KNOWN_ENTRIES:
        with contextlib.suppress(RuntimeError):
            entries[key] = options.get_session_config_entry(key)
    return {name: getattr(options, name) for name in names if name != "optimized_model_filepath"}, entries


def restore(readable: Readable) -> ort.SessionOptions:
    options, (properties, entries) = ort.SessionOptions(), readable
    for name, value in properties.items():
        setattr(options, name, value)
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return options


def _copy(options: ort.SessionOptions) -> ort.SessionOptions:
    """A session hands out a copy of its options, even before it is initialized."""
    from onnx import helper

    empty = helper.make_model(
        helper.make_graph([], "empty", [], []), ir_version=7, opset_imports=[helper.make_opsetid("", 13)]
    )
    profiling, options.enable_profiling = options.enable_profiling, False  # It would leave a file behind.
    try:
        session = ort.capi.onnxruntime_pybind11_state.InferenceSession(options, empty.SerializeToString(), False, False)
    finally:
        options.enable_profiling = profiling
    return session.session_options


def supplies_any(options: ort.SessionOptions, initializers: Iterable[str]) -> bool:
    """Whether the options replace one of these initializers. The only sign is that a name cannot be added twice."""
    trial, value = _copy(options), ort.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32))
    try:
        for name in set(initializers):
            trial.add_initializer(name, value)
            trial.add_external_initializers([name], [value])
    except RuntimeError:
        return True
    return False
