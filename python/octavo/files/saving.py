"""Saving a model under the user's name for it, without harm to any other file."""

import itertools
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import onnx_ir as ir

from octavo.files import destinations, outline, serializing
from octavo.files.staging import flush_to_disk, staging_folder
from octavo.release import VERSION

Check = Callable[[str | bytes], None]


def stamp(model: ir.Model, summary: str | None = None) -> None:
    """Records the release that writes the model. A `summary` says that it has been through the rewriter."""
    properties = model.graph.metadata_props
    properties.pop(outline.SUMMARY_KEY, None)
    properties |= {outline.RELEASE_KEY: VERSION, outline.NODES_KEY: str(len(model.graph))}
    if summary is not None:
        properties[outline.SUMMARY_KEY] = summary


def check_not_an_original(destination: Path, source: str) -> None:
    """Call it if Octavo wrote the source. A destination that Octavo did not write is then probably the original."""
    if destination.is_file() and (there := outline.read_outline(destination)).is_onnx and not there.is_ours:
        raise ValueError(f"Octavo wrote {source}, and not {destination}; are the source and the destination swapped?")


def save(
    model: ir.Model, destination: Path, external: bool, *, sources: Sequence[Path] = (), check: Check | None = None
) -> None:
    """Writes the model whole or not at all. If `external`, or if they are too large, weights go in a file beside it.

    Only those who can read all of `sources` can read the result. `check` sees it before it is put in place, and may
    raise.
    """
    fits = serializing.fits_one_file(model)
    if destinations.is_stream(destination):
        if not fits:
            raise ValueError(f"{destination} is not a plain file, and a model of this size needs two")
        data = serializing.to_bytes(model)
        if check:
            check(data)
        destinations.write_bytes(destination, data, sources)
        return
    with destinations.blaming(destination):
        place = _Place(destination, sources)
        if not external and fits:
            place.put(model, None, check)
            return
        name = place.data_name(may_exist=True)
        if place.target.with_name(name).exists():
            # Two files cannot be replaced at once. A detour by another name keeps the model whole at every moment.
            place.put(model, place.data_name(may_exist=False), check)
            check = None
        place.put(model, name, check)


def _data_of(model: Path) -> set[Path]:
    with suppress(OSError):
        if model.is_file() and outline.read_outline(model).is_onnx:
            return {Path(os.path.realpath(model.parent / name)) for name in outline.data_locations(model)}
    return set()


def _has_our_mark(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(serializing.DATA_MARK)) == serializing.DATA_MARK
    return False


class _Place:
    """A destination, and the data files that are named after it."""

    def __init__(self, destination: Path, sources: Sequence[Path]) -> None:
        self.destination, self.target, self.sources = destination, destinations.followed(destination), sources
        self.replaceable = self._replaceable_data()

    def _replaceable_data(self) -> set[Path]:
        """The data files of earlier saves here, unless another model in the folder, a copy perhaps, reads them."""
        pattern, own = re.compile(re.escape(self.target.name) + r"(\.[0-9a-f]+)?\.data"), _data_of(self.target)
        files = list(self.target.parent.iterdir())
        replaceable = {
            path
            for path in files
            if pattern.fullmatch(path.name)
            and path.is_file()
            and not path.is_symlink()
            and (path.resolve() in own or _has_our_mark(path))
        }
        if not replaceable:
            return replaceable
        others = [path for path in files if os.path.realpath(path) != os.path.realpath(self.target)]
        needed = {path.resolve() for path in self.sources}.union(*map(_data_of, others))
        return {path for path in replaceable if path.resolve() not in needed}

    def _beside_link(self, name: str) -> Path | None:
        """Where a second link must go, if the destination links into another folder: onnxruntime seeks data there."""
        return None if self.destination.parent.samefile(self.target.parent) else self.destination.with_name(name)

    def data_name(self, may_exist: bool) -> str:
        def is_free(name: str) -> bool:
            path, link = self.target.with_name(name), self._beside_link(name)
            if link and os.path.lexists(link) and os.path.realpath(link) != os.path.realpath(path):
                return False
            return not os.path.lexists(path) or (may_exist and path in self.replaceable)

        names = (f"{self.target.name}{f'.{n}' if n else ''}.data" for n in itertools.count())
        return next(filter(is_free, names))

    def put(self, model: ir.Model, data_name: str | None, check: Check | None) -> None:
        """Replaces the destination, and then removes the old data files. No file may have `data_name` yet."""
        names = [name for name in (data_name, self.target.name) if name]
        with staging_folder(self.target.parent) as folder:
            serializing.write(model, folder / self.target.name, data_name)
            if check:
                check(str(folder / self.target.name))
            for name in names:
                flush_to_disk(folder / name)
                destinations.set_permissions(folder / name, self.target, [*self.sources, *self.replaceable])
            if data_name and (link := self._beside_link(data_name)) and not link.is_symlink():
                link.symlink_to(os.path.relpath(self.target.with_name(data_name), link.parent.resolve()))
            for name in names:
                (folder / name).replace(self.target.with_name(name))
        for path in self.replaceable:
            if (link := self._beside_link(path.name)) and link.is_symlink() and link.resolve() == path.resolve():
                link.unlink()
            path.unlink(missing_ok=True)
        self.replaceable = {self.target.with_name(data_name)} if data_name else set()
