"""One of Octavo's operators, called with NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from octavo import _native
from octavo.format.operators import SCHEMAS
from octavo.format.packing import Array, NamedArrays, aligned
from octavo.kernels.arguments import Tensor, deliver, destination, integer

_MOST_THREADS = 2**15


class PackedWeights(dict[str, Array | None]):
    """An operator's constant inputs, by name. They are aligned again when they are unpickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _realigned, (dict(self),)


def _realigned(arrays: NamedArrays) -> PackedWeights:
    return PackedWeights({name: None if array is None else aligned(array) for name, array in arrays.items()})


class Operator:
    def __init__(self, name: str, **attributes: object) -> None:
        self._name, self._schema = name, SCHEMAS[name]
        self._attributes = {"format": _native.FORMAT, **attributes}
        self._native = _native.Operator(name, self._attributes)
        self._kept: Mapping[str, Array | None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _remade, (self._name, self._attributes, self._kept)

    def keep_weight(self, weights: Mapping[str, Array | None]) -> None:
        """Promises that the packed weight will not change, so that the operator may keep what it derives from it."""
        self._kept = weights
        if (weight := weights["weight"]) is not None:
            self._native.keep(self._schema.position("weight"), weight)

    def outputs(self, threads: int, out: Tensor | None = None, /, **inputs: Array | None) -> list[Array]:
        """The first output goes into `out`: directly if that is dense and overlaps no input, or else by a copy."""
        threads = min(integer("threads", threads), _MOST_THREADS)
        given, array = self._schema.in_order(inputs), destination(out)
        if threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        is_free = array is not None and not any(x is not None and np.may_share_memory(array, x) for x in given)
        results = self._native.run(given, threads, array if is_free else None)
        results[0] = deliver(results[0], array)
        return results

    def __call__(self, threads: int, out: Tensor | None = None, /, **inputs: Array | None) -> Array:
        """The first output."""
        return self.outputs(threads, out, **inputs)[0]


def _remade(name: str, attributes: dict[str, object], kept: Mapping[str, Array | None] | None) -> Operator:
    operator = Operator(name, **attributes)
    if kept is not None:
        operator.keep_weight(kept)
    return operator
