"""Where built models are kept."""

import os
from pathlib import Path

FOLDER = Path(os.environ.get("OCTAVO_BENCH_FOLDER", "~/.cache/octavo-workloads")).expanduser()
