"""One of Octavo's operators, called with NumPy arrays."""

from collections.abc import Mapping

from octavo import _native
from octavo.format.operators import SCHEMAS
from octavo.format.packing import Array


class Operator:
    def __init__(self, name: str, **attributes: object) -> None:
        self._schema = SCHEMAS[name]
        self._native = _native.Operator(name, {"format": _native.FORMAT, **attributes})

    def keep_weight(self, weights: Mapping[str, Array | None]) -> None:
        """Promises that the packed weight will not change, so that the operator may keep what it derives from it."""
        if (weight := weights["weight"]) is not None:
            self._native.keep(self._schema.position("weight"), weight)

    def outputs(self, threads: int, **inputs: Array | None) -> list[Array]:
        return self._native.run(self._schema.in_order(inputs), threads)

    def __call__(self, threads: int, **inputs: Array | None) -> Array:
        """The first output."""
        return self.outputs(threads, **inputs)[0]
