"""Putting a result where the user asked: whole or not at all, and no more readable than what it was made from."""

import errno
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from octavo.files.staging import flush_to_disk, staging_folder

_SECONDS_FOR_A_READER = 5


def check_writable(destination: Path, inputs: Sequence[Path]) -> None:
    """Raises for a destination that cannot or must not be written, so that no work is done in vain."""
    if destination.exists() and any(path.exists() and destination.samefile(path) for path in inputs):
        raise ValueError(f"{destination} is one of the inputs; give another destination")
    if destination.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(destination))
    if not is_stream(destination) and not (folder := followed(destination).parent).is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such directory", str(folder))


def is_stream(destination: Path) -> bool:
    """A pipe or a device is written into, and never replaced."""
    return destination.exists() and not destination.is_file()


def followed(destination: Path) -> Path:
    """The file to replace: the destination, or its target if it is a link."""
    if not destination.is_symlink():
        return destination
    if (target := Path(os.path.realpath(destination))).is_symlink():
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(destination))
    return target


@contextmanager
def blaming(destination: Path) -> Iterator[None]:
    """Makes a failure to write name the user's file, and not a temporary one beside it."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(destination)) from error


def _readers(status: os.stat_result, group: int) -> int:
    """The most permissions that a new file of `group` may have, if only readers of this file are to read it."""
    by_group, by_others = status.st_mode & stat.S_IRGRP, status.st_mode & stat.S_IROTH
    if status.st_gid != group:
        return 0o777 if by_group and by_others else 0o700
    return 0o700 | (0o070 if by_group else 0) | (0o007 if by_others else 0)


def set_permissions(staged: Path, replaced: Path, sources: Sequence[Path]) -> None:
    """Gives a new file the owner and the mode of the one that it replaces, less any reader that a source excludes."""
    mode, limits = stat.S_IMODE(staged.stat().st_mode), [path.stat() for path in sources]
    if replaced.is_file():
        old = replaced.stat()
        mode, limits = stat.S_IMODE(old.st_mode) & 0o777, [*limits, old]
        for owner in (-1, old.st_gid), (old.st_uid, -1):
            with suppress(OSError, AttributeError):  # Only root may give a file away, and Windows has no chown.
                os.chown(staged, *owner)
    status = staged.stat()
    for limit in limits:
        mode &= _readers(limit, status.st_gid)
    if mode != stat.S_IMODE(status.st_mode):
        with suppress(PermissionError):  # On FAT and its like, all files have one mode.
            staged.chmod(mode)


def _open_stream(destination: Path) -> int:
    """Opening a pipe that nobody reads would wait for ever."""
    deadline = time.monotonic() + _SECONDS_FOR_A_READER
    while True:
        try:
            descriptor = os.open(destination, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno != errno.ENXIO or not destination.is_fifo():
                raise
            if time.monotonic() > deadline:
                raise OSError(error.errno, "Nothing reads from this pipe") from None
            time.sleep(0.02)
        else:
            os.set_blocking(descriptor, True)
            return descriptor


def write_bytes(destination: Path, data: bytes, sources: Sequence[Path]) -> None:
    with blaming(destination):
        if is_stream(destination):
            with os.fdopen(_open_stream(destination), "wb") as stream:
                stream.write(data)
            return
        target = followed(destination)
        with staging_folder(target.parent) as folder:
            (staged := folder / target.name).write_bytes(data)
            flush_to_disk(staged)
            set_permissions(staged, target, sources)
            staged.replace(target)
