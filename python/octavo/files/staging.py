"""Private folders for files that are not finished. The next writer removes any that a killed process left."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_PREFIX, _SUFFIX = ".octavo-", ".unfinished"


@contextmanager
def _descriptor(folder: Path) -> Iterator[int]:
    """Opens the folder so that it can be locked."""
    if sys.platform == "win32":
        raise OSError("Windows has no locks on folders")
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def remove_abandoned(parent: Path) -> None:
    """A writer holds a lock on its folder, and the system releases it however the writer ends."""
    for folder in parent.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError), _descriptor(folder) as descriptor:
            if _try_lock(descriptor, fcntl.LOCK_EX):
                shutil.rmtree(folder)


@contextmanager
def staging_folder(parent: Path | None = None) -> Iterator[Path]:
    """A new private folder in `parent`, or in the temporary folder. It is removed afterwards, unless renamed."""
    parent = (parent or Path(tempfile.gettempdir())).absolute()
    remove_abandoned(parent)
    with ExitStack() as stack:
        folder = None
        while folder is None or not folder.exists():  # Until it is locked, another process may take it for abandoned.
            folder = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, parent))
            with suppress(OSError):  # Some file systems have no locks, and there no folder counts as abandoned.
                descriptor = stack.enter_context(_descriptor(folder))
                fcntl.flock(descriptor, fcntl.LOCK_SH)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def _try_lock(descriptor: int, kind: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def waiting_for_the_first(parent: Path, name: str, patience_seconds: float) -> Iterator[None]:
    """Of the processes that work on `name`, the first goes alone and the rest follow together.

    This only saves work, so on any trouble the caller goes ahead.
    """
    folder, deadline = parent / f"{_PREFIX}{name}{_SUFFIX}", time.monotonic() + patience_seconds
    with ExitStack() as stack:
        with suppress(OSError):
            parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            descriptor = stack.enter_context(_descriptor(folder))
            if _try_lock(descriptor, fcntl.LOCK_EX):
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.
            else:
                while not _try_lock(descriptor, fcntl.LOCK_SH) and time.monotonic() < deadline:
                    time.sleep(0.02)
        yield


def flush_to_disk(path: Path) -> None:
    """Call it before a rename. Otherwise a power cut could leave the new name on an empty file."""
    if sys.platform == "win32" and path.is_dir():
        return  # Windows flushes only what is open to write, which a folder cannot be.
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
