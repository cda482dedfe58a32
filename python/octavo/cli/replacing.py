"""Which existing files a command may replace."""

from collections.abc import Callable, Sequence
from pathlib import Path

from octavo.files.destinations import check_writable


def check_replaceable(
    path: Path, inputs: Sequence[Path], force: bool, kind: str, is_of_kind: Callable[[Path], bool]
) -> None:
    """Only an empty file or one of the command's own kind, so that `octavo quantize *.onnx` destroys no model."""
    check_writable(path, inputs)
    if force or not (path.is_block_device() or (path.is_file() and path.stat().st_size)):
        return
    if path.is_block_device() or not is_of_kind(path):
        raise ValueError(f"{path} exists, and is not {kind}; give another name, or --force to replace it")


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)
