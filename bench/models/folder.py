"""Where built models are kept."""

import os
from pathlib import Path

FOLDER = Path(os.environ.get("OCTAVO_BENCH_FOLDER", "~/.cache/octavo-workloads")).expanduser()


def given_to_octavo(folder: Path) -> tuple[Path, bool]:
    """The model that Octavo starts from, and whether it must quantize it. It must if the folder's name ends in -own."""
    quantizes = folder.name.endswith("-own")
    return folder / ("float.onnx" if quantizes else "model.onnx"), quantizes
