"""The C library's heap."""

import ctypes


def release_free_memory() -> None:
    """The GNU C library otherwise keeps what has been freed."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
