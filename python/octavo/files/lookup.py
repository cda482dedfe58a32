"""The model that a command's argument names: a file, a folder, or a repository on the Hugging Face hub."""

import importlib
import posixpath
import re
import shlex
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from octavo.dependencies import MissingPackageError
from octavo.files import variants
from octavo.files.outline import data_locations
from octavo.text import squeezed

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?::(?P<file>.+))?", re.ASCII)
_FILE_SUFFIXES = (".onnx", ".ort", ".pdmodel", ".json", ".npz")
_MOST_LISTED = 12


@dataclass(frozen=True)
class FoundModel:
    file: str  # Within its folder or its repository.
    neighbours: frozenset[str]  # All the files there.
    folder: Path | None = None
    repository: str | None = None

    @property
    def argument(self) -> str:
        """What names exactly this file on the command line."""
        return str(self.folder / self.file) if self.folder else f"{self.repository}:{self.file}"

    def fetch(self) -> str:
        """Its path. A model on the hub is downloaded with its weights, unless the hub's cache has it."""
        if not self.repository:
            return self.argument
        path = _ask_hub("hf_hub_download", self.repository, self.file)
        beside, parameters = posixpath.dirname(self.file), variants.paddle_weights(self.file)
        weights = [parameters] if parameters else [posixpath.join(beside, name) for name in data_locations(Path(path))]
        for name in self.neighbours.intersection(map(posixpath.normpath, weights)):
            _ask_hub("hf_hub_download", self.repository, name)
        return str(path)

    def float_twin(self) -> "FoundModel | None":
        twin = variants.float_twin(self.file, variants.models_among(self.neighbours))
        return FoundModel(twin, self.neighbours, self.folder, self.repository) if twin else None


def _ask_hub(function: str, repository: str, *arguments: str) -> Any:
    if not find_spec("huggingface_hub"):
        raise MissingPackageError(
            f"{repository} is no file or folder; to try the Hugging Face hub, run: pip install huggingface_hub"
        )
    ask = getattr(importlib.import_module("huggingface_hub"), function)
    try:
        return ask(repository, *arguments)
    except Exception as error:  # Those of its HTTP client differ from one release to the next.
        raise ValueError(
            f"{repository} is no file or folder, and the Hugging Face hub did not give it: {squeezed(error)[:300]}"
        ) from error


def _listed(models: list[str], prefix: str) -> str:
    more = f" and {len(models) - _MOST_LISTED} more" if len(models) > _MOST_LISTED else ""
    return ", ".join(shlex.quote(prefix + model) for model in models[:_MOST_LISTED]) + more


def _choose(place: str, prefix: str, files: frozenset[str], wanted: str | None, wants_float: bool) -> str:
    if not (models := variants.models_among(files)):
        raise ValueError(f"{place} holds no .onnx file; export the model to ONNX first")
    if wanted is None:
        if not (chosen := variants.choose(models, wants_float)):
            raise ValueError(f"{place} holds several models; name one of them: {_listed(models, prefix)}")
        return chosen
    matches = [wanted] if wanted in models else [model for model in models if posixpath.basename(model) == wanted]
    if len(matches) != 1:
        raise ValueError(f"{place} has no model {wanted}; name one of these: {_listed(matches or models, prefix)}")
    return matches[0]


def _files_in(folder: Path, *patterns: str) -> frozenset[str]:
    """Hidden files include the `._` ones that macOS leaves beside a copy."""
    paths = (path.relative_to(folder) for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return frozenset(path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts))


def find_model(argument: str, wants_float: bool = False) -> FoundModel:
    """Of several forms of one network, the quantized one is chosen, unless `wants_float`."""
    path = Path(argument)
    if path.is_dir():
        files = _files_in(path, "*", "*/*")
        return FoundModel(_choose(argument, f"{path}/", files, None, wants_float), files, folder=path)
    name = _HUB_NAME.fullmatch(argument)
    # A mistyped path is reported as one, and is not sent to the hub.
    is_path = ":" not in argument and (argument.lower().endswith(_FILE_SUFFIXES) or path.parent.is_dir())
    if not name or is_path or path.exists():
        return FoundModel(path.name, _files_in(path.parent, "*.[oO][nN][nN][xX]"), folder=path.parent)
    repository = name["repository"]
    files = frozenset(_ask_hub("list_repo_files", repository))
    file = _choose(repository, f"{repository}:", files, name["file"], wants_float)
    return FoundModel(file, files, repository=repository)
