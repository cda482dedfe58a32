"""The folders that onnxruntime-genai opens: models, a tokenizer, and a configuration that names them."""

import errno
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from octavo.errors import ModelError
from octavo.files import destinations
from octavo.files.outline import data_locations
from octavo.files.staging import flush_to_disk, staging_folder
from octavo.library import library_path

CONFIG = "genai_config.json"
_LIBRARY_KEY = "custom_ops_library"
_CACHE_NAMES = {"past_key_names": "past_key_values.%d.key", "past_value_names": "past_key_values.%d.value"}


def is_genai_folder(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source, CONFIG).is_file()


def _is_our_library(name: object) -> bool:
    return Path(str(name)).stem.removeprefix("lib") == "octavo"


def _files(folder: Path) -> list[Path]:
    """Paths relative to the folder, without hidden files. Links are followed, since a hub's cache is made of them."""
    found = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        around = {path.resolve() for path in (Path(parent), *Path(parent).parents)}
        folders[:] = [name for name in folders if name[0] != "." and Path(parent, name).resolve() not in around]
        found += [Path(parent, name).relative_to(folder) for name in names if name[0] != "."]
    return sorted(found)


def _raise(error: OSError) -> None:
    raise error


class GenaiFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._config = json.loads((path / CONFIG).read_bytes())
        except ValueError as error:
            raise ModelError(f"{path / CONFIG} is not JSON: {error}") from error
        try:
            self._decoder: dict[str, Any] = self._config["model"]["decoder"]
            self._options: dict[str, Any] = self._decoder.setdefault("session_options", {})
            self.model = Path(os.path.normpath(self._decoder["filename"]))
            self._providers = [str(name) for entry in self._options.get("provider_options", ()) for name in entry]
            self._cache_names = [str(self._decoder.get("inputs", {}).get(*entry)) for entry in _CACHE_NAMES.items()]
        except (KeyError, TypeError, AttributeError) as error:
            raise ModelError(f"{path / CONFIG} does not name one decoder, as model.decoder.filename") from error
        if self.model.is_absolute() or ".." in self.model.parts:
            raise ModelError(f"{path / CONFIG} names a decoder outside its folder: {str(self.model)!r}")

    @property
    def is_optimized(self) -> bool:
        return _is_our_library(self._options.get(_LIBRARY_KEY))

    def is_cache(self, name: str) -> bool:
        """Whether genai feeds this input the keys or the values of a layer."""
        return any(re.fullmatch(re.escape(names).replace("%d", r"\d+"), name) for names in self._cache_names)

    def check_suits_octavo(self) -> None:
        if others := [name for name in self._providers if name.lower() not in {"cpu", "cpuexecutionprovider"}]:
            raise ValueError(
                f"{self.path / CONFIG} asks for the provider {others[0]!r}, and Octavo computes on the CPU; "
                "to run the model there, set its provider_options to []"
            )
        if self._options.get(_LIBRARY_KEY) and not self.is_optimized:
            raise ValueError(f"{self.path / CONFIG} has a {_LIBRARY_KEY} already, and genai loads only one")

    def _other_files(self) -> list[Path]:
        """All but the decoder, the data that only it reads, the configuration and the library."""
        files = _files(self.path)

        def data_of(model: Path) -> set[Path]:
            return {Path(os.path.normpath(model.parent / name)) for name in data_locations(self.path / model)}

        shared = (data_of(name) for name in files if name.suffix == ".onnx" and name != self.model)
        replaced = {self.model, Path(CONFIG), Path(Path(library_path()).name), *data_of(self.model).difference(*shared)}
        return [name for name in files if name not in replaced]

    def _check_destination(self, destination: Path, force: bool) -> None:
        source, target = self.path.resolve(), destination.resolve()
        if source.is_relative_to(target) or target.is_relative_to(source):
            raise ValueError(f"{destination} is, holds or lies in {self.path}; give another destination")
        if not target.parent.is_dir():
            raise FileNotFoundError(errno.ENOENT, "No such directory", str(target.parent))
        if not target.exists() or (target.is_dir() and not any(target.iterdir())):
            return
        if not is_genai_folder(target):
            raise ValueError(f"{destination} exists, and is not a folder for onnxruntime-genai; give another name")
        if not force and not GenaiFolder(target).is_optimized:
            raise ValueError(f"{destination} exists, and Octavo did not write it; give another name, or --force")
        if any((self.path / name).resolve().is_relative_to(target) for name in _files(self.path)):
            raise ValueError(f"{self.path} has links into {destination}; give another destination")

    @contextmanager
    def copied_to(self, destination: Path, force: bool) -> Iterator[Path]:
        """Gives the place where the caller writes the decoder. The destination then appears whole, or not at all."""
        self._check_destination(destination, force)
        target, others = destination.resolve(), self._other_files()
        with staging_folder(target.parent) as staging:
            copy, library = staging / "new", Path(library_path())
            for name in self.model, *others:
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
            for name in others:
                shutil.copyfile(self.path / name, copy / name)
            yield copy / self.model
            # genai loads a library only from under the model's folder.
            shutil.copyfile(library, copy / library.name)
            self._options[_LIBRARY_KEY] = library.name
            (copy / CONFIG).write_text(json.dumps(self._config, indent=4, ensure_ascii=False) + "\n", "utf-8")
            for path in *copy.rglob("*"), copy:
                name = path.relative_to(copy)
                flush_to_disk(path)
                destinations.set_permissions(path, target / name, [x for x in [self.path / name] if x.exists()])
            with destinations.blaming(destination):
                _replace_folder(copy, target, staging / "old")


def _replace_folder(new: Path, target: Path, aside: Path) -> None:
    """Files that a user has added to an earlier result are carried over into the new one."""
    if not target.exists():
        new.rename(target)
        return
    superseded = set()
    if is_genai_folder(target) and (model := target / GenaiFolder(target).model).is_file():
        superseded = {model, *(model.parent / name for name in data_locations(model))}
    for path in sorted(target.rglob("*")):
        kept = new / path.relative_to(target)
        if path in superseded or os.path.lexists(kept):
            continue
        if path.is_dir() and not path.is_symlink():
            kept.mkdir(path.stat().st_mode)
        else:
            shutil.copy2(path, kept, follow_symlinks=False)
    try:
        target.rename(aside)
        new.rename(target)
    finally:
        if not target.exists():
            aside.rename(target)
