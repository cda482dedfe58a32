"""The C library's heap."""

import ctypes
import sys


def release_free_memory() -> None:
    """The GNU C library otherwise keeps what has been freed."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
