"""Telling whether a file still holds what it held, mostly without reading it."""

import time
from pathlib import Path
from typing import NamedTuple

_SECOND = 10**9
# A file that changed this recently may change again and keep its times, on a file system with a coarse clock.
SETTLING_SECONDS = 2.0
# Read-only images often give every file one fixed time, early in 1970 or 1980, whatever it holds.
_EARLIEST_REAL_TIME = _SECOND * 10**9


class Fingerprint(NamedTuple):
    path: str
    status: str  # Inode, size and times. Empty if these could stay the same while the contents change.
    digest: str  # Of the contents. May be empty if there is a status.


def _status(path: Path) -> tuple[str, int]:
    found = path.stat()
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}", found.st_ctime_ns


def _digest(path: Path) -> str:
    import hashlib  # It loads OpenSSL, whose 4 MB a warm start can do without.

    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def take(path: Path, settling_seconds: float = SETTLING_SECONDS, always_hash: bool = True) -> Fingerprint:
    """Records the file as it is now. The status includes its ctime, which no program can set back."""
    now, (status, changed) = time.time_ns(), _status(path)
    settled = changed > _EARLIEST_REAL_TIME and (not settling_seconds or now - changed >= settling_seconds * _SECOND)
    return Fingerprint(str(path), status if settled else "", _digest(path) if always_hash or not settled else "")


def confirm(known: Fingerprint, settling_seconds: float = SETTLING_SECONDS) -> Fingerprint | None:
    """The file's present fingerprint, or None unless its contents are sure to be the same."""
    path = Path(known.path)
    try:
        if _status(path)[0] == known.status:
            return known
        present = take(path, settling_seconds) if known.digest and path.is_file() else None
    except OSError:
        return None
    return present if present and present.digest == known.digest else None
