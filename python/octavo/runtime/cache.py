"""Rewritten models on disk. An entry is a folder, which appears whole by a rename; no reader ever takes a lock.

It holds the model, its weights and a record. The record has three lines of JSON: the source's path, the rest of what
is known, and a checksum. The folder's mtime is the time of its last use.
"""

import functools
import json
import os
import re
import stat
import sys
import zlib
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime as ort
import platformdirs

from octavo.files import fingerprints
from octavo.files.fingerprints import Fingerprint
from octavo.files.staging import waiting_for_the_first
from octavo.release import VERSION
from octavo.runtime.settings import Settings

MOST_ENTRIES = 200
_DEFAULT_MEGABYTES = 10_000
_PATIENCE_SECONDS = 60  # The process that fills an entry may have been stopped.
_RECORD, _SUFFIX = "record", ".entry"
_ENTRY_NAME = re.compile(r"octavo-[0-9a-f]{8}" + re.escape(_SUFFIX))  # The folder may hold the user's own files too.
_MEMORY_FILE_SYSTEMS = {"devtmpfs", "hugetlbfs", "ramfs", "tmpfs"}


class Record(NamedTuple):
    key: str
    outcome: str
    constants: list[str]  # The names of the source's constants, which session options might replace.
    sources: list[Fingerprint]
    files: list[Fingerprint]  # The entry's own, the model first. Empty if the source has nothing to rewrite.
    # The system's boot in which the files were written. They are not flushed, so the first read after another boot
    # checks their hashes, and then empties this.
    boot: str


class Usage(NamedTuple):
    entry: Path
    source: str | None  # None if the entry is damaged.
    size: int
    last_used: float


def folder() -> Path | None:
    """None if the cache is off, or if the user has no home folder."""
    chosen = os.environ.get("OCTAVO_CACHE", "")
    if chosen.lower() == "off" or sys.platform == "win32":  # There an entry's mode does not say who could change it.
        return None
    try:
        return Path(chosen or platformdirs.user_cache_dir("octavo")).expanduser().absolute()
    except RuntimeError:  # A container may run as a user who has no home.
        return None


def most_bytes() -> int:
    text = os.environ.get("OCTAVO_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise ValueError(f"OCTAVO_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) * 10**6


def is_in_memory(path: Path) -> bool:
    """Whether the file exists only in memory. It may have been decrypted there, so it must not reach the disk."""
    status, mounts = path.stat(), Path("/proc/self/mountinfo")
    device = f"{os.major(status.st_dev)}:{os.minor(status.st_dev)}"
    lines = mounts.read_text(errors="replace").split("\n") if mounts.exists() else []
    kinds = {line.partition(" - ")[2].split()[0] for line in lines if line.split()[2:3] == [device]}
    return status.st_nlink == 0 or bool(kinds & _MEMORY_FILE_SYSTEMS)


def present_boot() -> str:
    """An identifier that changes whenever the operating system starts. Empty if the system has none."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


@functools.cache
def _code() -> str:
    """A checksum of Octavo's own code, since a checkout changes without a new version."""
    checksum = 0
    for parent, folders, names in os.walk(Path(__file__).parents[1]):
        folders[:] = sorted(set(folders) - {"__pycache__", "analysis", "cli"})
        for name in sorted(names):
            if name.endswith(".py") or name.startswith("_native."):
                checksum = zlib.crc32(Path(parent, name).read_bytes(), checksum)
    return f"{checksum:08x}"


class Entry:
    """The place for one model under one set of settings, whether or not it is filled."""

    def __init__(self, cache: Path, source: str, settings: Settings) -> None:
        # The last part of the path may be a link, and external data is looked for beside the link.
        self.source, self.settings = Path(source).parent.resolve() / Path(source).name, settings
        made_by = VERSION, _code(), ort.__version__, np.__version__, os.getuid()
        self.key = json.dumps([str(self.source), asdict(settings), *made_by])
        self.path = cache / f"octavo-{zlib.crc32(self.key.encode()):08x}{_SUFFIX}"

    def read(self) -> Record | None:
        """None unless the entry is there, is whole, and was made from what the source holds now."""
        try:
            status = self.path.lstat()
            if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return None
            _, body, checksum = (self.path / _RECORD).read_bytes().splitlines()
            if zlib.crc32(body) != int(checksum):
                return None
            known = Record(**json.loads(body))
        except (OSError, TypeError, ValueError):
            return None
        if known.key != self.key:
            return None
        sources = [Fingerprint(*item) for item in known.sources]
        files = [Fingerprint(str(self.path / name), *rest) for name, *rest in known.files]
        if known.boot and known.boot != present_boot():  # A power cut may have kept their status and lost their data.
            files, known = [item._replace(status="") for item in files], known._replace(boot="")
        present = []
        for item in *sources, *files:
            if not (confirmed := fingerprints.confirm(item)):
                with suppress(OSError):
                    if self.path.lstat().st_ino == status.st_ino:  # Not yet replaced by a good one.
                        remove(self.path)
                return None
            present.append(confirmed)
        record = known._replace(sources=present[: len(sources)], files=present[len(sources) :])
        with suppress(OSError):  # A read-only cache still serves.
            if present != sources + files:
                self.write_record(self.path, record)
            os.utime(self.path)
        return record

    def write_record(self, into: Path, record: Record) -> None:
        files = [item._replace(path=Path(item.path).name) for item in record.files]
        body = json.dumps(record._replace(files=files)._asdict()).encode()
        staged = into / f"{_RECORD}-{os.urandom(4).hex()}"
        try:
            staged.touch(0o600)
            staged.write_bytes(b"%b\n%b\n%d\n" % (json.dumps(str(self.source)).encode(), body, zlib.crc32(body)))
            staged.replace(into / _RECORD)
        finally:
            staged.unlink(missing_ok=True)


def turn_to_fill(entry: Entry) -> AbstractContextManager[None]:
    return waiting_for_the_first(entry.path.parent, entry.path.stem, _PATIENCE_SECONDS)


def remove(entry: Path) -> None:
    """A session that has mapped the weights keeps them."""
    if not entry.is_dir() or entry.is_symlink():
        entry.unlink(missing_ok=True)
        return
    with suppress(FileNotFoundError):
        for path in entry.iterdir():
            path.unlink(missing_ok=True)
        entry.rmdir()


def entries(cache: Path) -> list[Path]:
    with suppress(OSError):
        return [path for path in cache.iterdir() if _ENTRY_NAME.fullmatch(path.name)]
    return []


def _source_of(entry: Path) -> str | None:
    with suppress(OSError, ValueError), (entry / _RECORD).open("rb") as record:
        return str(json.loads(record.readline()))
    return None


def drop_orphans(cache: Path) -> None:
    """A model that was deleted must not live on here."""
    for entry in entries(cache):
        with suppress(OSError, ValueError):
            if (source := _source_of(entry)) is None or not Path(source).exists():
                remove(entry)


def usage(cache: Path) -> list[Usage]:
    """The most recently used first."""
    found = []
    for entry in entries(cache):
        with suppress(OSError):  # Another process may be removing it.
            size = sum(path.stat().st_size for path in entry.iterdir())
            found.append(Usage(entry, _source_of(entry), size, entry.stat().st_mtime))
    return sorted(found, key=lambda item: -item.last_used)


def trim(cache: Path, bound: int) -> None:
    """Drops what was used least recently. An entry that alone exceeds the bound goes without pushing out others."""
    total = count = 0
    for item in usage(cache):
        if item.size <= bound:
            total, count = total + item.size, count + 1
        if item.size > bound or total > bound or count > MOST_ENTRIES:
            with suppress(OSError):
                remove(item.entry)
