"""Sizes that are only known at run time, and what can be proved about them.

Two dims are the same size if they are equal as Python values. The names in a model's inputs are not trusted, since
onnxruntime does not enforce them: every free axis of every input is a symbol of its own.
"""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from weakref import WeakValueDictionary

import onnx_ir as ir

from octavo.graph.annotations import Annotation
from octavo.graph.queries import attribute, operand

_serials = itertools.count()


class Symbol:
    """An unknown integer. Unless `is_size`, it may be negative."""

    def __init__(self, is_size: bool = True) -> None:
        self.serial = next(_serials)
        self.is_size = is_size
        self.coefficient = 1
        self.factors: tuple[Symbol, ...] = (self,) if is_size else ()
        self.broadcast_of: frozenset[Symbol] = frozenset({self})
        self.window: tuple[Symbol, int, int] = (self, 0, 1)  # It is (symbol + offset) // stride.

    def __repr__(self) -> str:
        return f"s{self.serial}"


Dim = int | Symbol
Dims = tuple[Dim, ...]

_DIMS = Annotation[ir.Value, Dims | None]("dims", None)
_derived: WeakValueDictionary[Hashable, Symbol] = WeakValueDictionary()


def derived(*key: Hashable, is_size: bool = True) -> Symbol:
    """The one symbol for the result of an operation on given operands."""
    return _derived.setdefault(key, Symbol(is_size))


def is_size(dim: Dim) -> bool:
    return dim >= 0 if isinstance(dim, int) else dim.is_size


def _factorize(dims: Iterable[Dim]) -> tuple[int, Counter[Symbol]]:
    coefficient, factors = 1, Counter[Symbol]()
    for dim in dims:
        coefficient *= dim if isinstance(dim, int) else dim.coefficient
        factors.update(() if isinstance(dim, int) else dim.factors)
    return coefficient, factors


def _monomial(coefficient: int, counts: Counter[Symbol]) -> Dim:
    factors = tuple(sorted(counts.elements(), key=lambda symbol: symbol.serial))
    if not factors or coefficient == 0:
        return coefficient
    if coefficient == 1 and len(factors) == 1:
        return factors[0]
    symbol = derived("product", coefficient, factors)
    symbol.coefficient, symbol.factors = coefficient, factors
    return symbol


def product(dims: Sequence[Dim]) -> Dim:
    if all(isinstance(dim, int) for dim in dims) or all(map(is_size, dims)):
        return _monomial(*_factorize(dims))
    return derived("signed product", *dims, is_size=False)


def quotient(a: Dim, b: Dim) -> Dim:
    """a / b, rounded towards zero."""
    if not (is_size(a) and is_size(b)) or b == 0:
        return derived("quotient", a, b, is_size=False)
    (top, above), (bottom, below) = _factorize([a]), _factorize([b])
    if below <= above and (top % bottom == 0 or not above):
        return _monomial(top // bottom, above - below)
    return window(a, 0, b) if isinstance(b, int) else derived("quotient", a, b)


def total(dims: Sequence[Dim]) -> Dim:
    offset = sum(dim for dim in dims if isinstance(dim, int))
    symbols = sorted((dim for dim in dims if isinstance(dim, Symbol)), key=lambda symbol: symbol.serial)
    if not symbols:
        return offset
    if len(symbols) == 1 and offset == 0:
        return symbols[0]
    return derived("sum", offset, *symbols, is_size=all(map(is_size, dims)))


def window(dim: Dim, offset: int, stride: int) -> Dim:
    """(dim + offset) // stride, the size that a sliding window leaves. Nested ones collapse to one."""
    if isinstance(dim, int):
        return (dim + offset) // stride
    base, inner_offset, inner_stride = dim.window
    offset, stride = inner_offset + offset * inner_stride, stride * inner_stride
    if (offset, stride) == (0, 1):
        return base
    symbol = derived("window", base, offset, stride)
    symbol.window = (base, offset, stride)
    return symbol


def _broadcast_pair(a: Dim, b: Dim) -> Dim:
    if a == 1 or b == 1 or a == b:
        return b if a == 1 else a
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    parts = a.broadcast_of | b.broadcast_of
    symbol = derived("broadcast", parts)
    symbol.broadcast_of = parts
    return symbol


def broadcast(a: Dims, b: Dims) -> Dims:
    """The result's dims, if the run gets that far."""
    pairs = itertools.zip_longest(reversed(a), reversed(b), fillvalue=1)
    return tuple(reversed([_broadcast_pair(x, y) for x, y in pairs]))


def dims_of(value: ir.Value | None) -> Dims | None:
    """None if even the rank is unknown."""
    if value is None:
        return None
    if _DIMS[value] is None and value.const_value is not None and not value.is_graph_input():
        _DIMS[value] = tuple(value.const_value.shape.numpy())
    return _DIMS[value]


def fixed_dims(value: ir.Value | None) -> tuple[int, ...] | None:
    """None unless every size is a number."""
    dims = dims_of(value)
    sizes = tuple(size for size in dims or () if isinstance(size, int))
    return sizes if sizes == dims else None


def rank_of(value: ir.Value | None) -> int | None:
    dims = dims_of(value)
    return None if dims is None else len(dims)


def is_on_last_axis(softmax: ir.Node, opset: int) -> bool:
    rank = rank_of(operand(softmax, 0))
    return bool(rank and attribute(softmax, "axis", -1 if opset >= 13 else 1) in {-1, rank - 1})


def fits_into(operand: ir.Value, result: ir.Value) -> bool:
    """Whether broadcasting the two is sure to leave the shape of `result` as it is."""
    small, large = dims_of(operand), dims_of(result)
    if small is not None and large is None:
        return len(small) == 0
    return small is not None and large is not None and broadcast(large, small) == large


def describe(value: ir.Value, dtype: ir.DataType | None, dims: Sequence[Dim] | None) -> ir.Value:
    if dtype is not None and dtype != value.dtype:
        value.type = ir.TensorType(dtype)
    _DIMS[value] = None if dims is None else tuple(dims)
    return value
