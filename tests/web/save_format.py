"""`python -m web.save_format`, in tests/, saves a tiny plan of the current version with every kind of action."""

from pathlib import Path

import numpy as np

import octavo
from octavo.web.container import VERSION
from support.checks import as_written
from support.graphs import Graph

if __name__ == "__main__":
    path = Path(__file__).parent / "formats" / str(VERSION) / "steps.octavo"
    path.parent.mkdir(parents=True, exist_ok=True)
    g = Graph("steps")
    x = g.free(g.normal(2, 3, 8), 0, 1)
    y = g.dynamic_linear(g.Sin(g.dynamic_linear(x, 8, 4)), 4, 6)
    model = g.model([g.Flatten(y), g.Shape(y), g.Transpose(y), g.Gather(y, np.array([2, 0]), axis=1)])
    if not path.exists():  # What a release wrote is never written again.
        octavo.optimize(model, path, strict=True, target="web")
        np.savez_compressed(path.with_suffix(".npz"), *as_written(model, g.feed), **g.feed)
