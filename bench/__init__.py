"""Octavo beside its peers. Each module with a `main` runs as `python -m bench.NAME`; docs/performance.md lists them."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
