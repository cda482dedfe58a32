"""From a model's two files to ONNX, with every failure as one line that names its file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx

from octavo.errors import ModelError
from octavo.paddle.json_format import parse_json
from octavo.paddle.parameters import parse_parameters
from octavo.paddle.pdmodel_format import parse_pdmodel
from octavo.paddle.translate import check_supported, translate
from octavo.text import squeezed

_PARSERS = {".pdmodel": parse_pdmodel, ".json": parse_json}
_MOST_PROGRAM_MB = 256
_MOST_PARAMETER_MB = 1800  # The result is one protobuf message, which must stay under 2 GB.


def read_paddle(path: str | os.PathLike[str], strict: bool = False) -> onnx.ModelProto:
    """Translates a `.pdmodel` or `.json` and the `.pdiparams` beside it. `strict` ignores observer-only pairs."""
    graph, weights = Path(path), Path(path).with_suffix(".pdiparams")
    with _blaming(graph):
        if graph.suffix.lower() not in _PARSERS:
            raise ModelError("is not a Paddle inference model: give the .pdmodel or .json file")
        program = _PARSERS[graph.suffix.lower()](_read(graph, _MOST_PROGRAM_MB))
        check_supported(program)
        if program.parameters and not weights.is_file():
            raise ModelError(f"needs its weights in {weights.name}, which is missing")
    with _blaming(weights):
        data = _read(weights, _MOST_PARAMETER_MB) if program.parameters else b""
        parameters = parse_parameters(data, program.parameters)
    with _blaming(graph):
        return translate(program, parameters, strict)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{path} {squeezed(error)}") from error


def _read(path: Path, most_mb: int) -> bytes:
    if path.stat().st_size > most_mb * 2**20:
        raise ModelError(f"is larger than the limit of {most_mb} MB")
    data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise ModelError("is a Git LFS pointer, not a model; fetch the model with 'git lfs pull'")
    return data
