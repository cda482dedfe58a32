"""Octavo beside its peers. Each module with a `main` runs as `python -m bench.NAME`; docs/performance.md lists them."""

import logging
import os
import warnings

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# The peers' chatter would land in the middle of the tables.
logging.disable(logging.INFO)
warnings.filterwarnings("ignore", "torch.quantize_per_tensor")
