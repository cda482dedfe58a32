"""Shapes that nobody tuned for, against stock onnxruntime: products from a grid and at random, and convolutions."""

import argparse
import itertools
import statistics
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bench.harness import engines, limits, tables
from octavo.analysis import layers
from octavo.analysis.layers import Case

# size, inputs, outputs, kernel, and then stride, groups and dilation.
_CONVOLUTIONS = {
    "ResNet": [
        ((224, 224), 3, 64, 7, 2), ((56, 56), 64, 64, 3), ((56, 56), 64, 256, 1), ((56, 56), 256, 64, 1),
        ((56, 56), 128, 128, 3, 2), ((56, 56), 256, 512, 1, 2), ((14, 14), 256, 256, 3), ((14, 14), 1024, 256, 1),
        ((7, 7), 512, 512, 3), ((7, 7), 512, 2048, 1), ((56, 56), 128, 128, 3, 1, 32), ((14, 14), 512, 512, 3, 1, 32),
    ],
    "MobileNet": [
        ((224, 224), 3, 32, 3, 2), ((112, 112), 32, 32, 3, 1, 32), ((112, 112), 32, 16, 1), ((112, 112), 16, 96, 1),
        ((112, 112), 96, 96, 3, 2, 96), ((56, 56), 24, 144, 1), ((56, 56), 144, 24, 1), ((28, 28), 120, 120, 5, 1, 120),
        ((14, 14), 576, 576, 3, 1, 576), ((14, 14), 672, 672, 5, 2, 672), ((7, 7), 960, 960, 3, 1, 960),
        ((1, 1), 960, 240, 1), ((28, 28), 192, 192, 7, 1, 192),
    ],
    "YOLO": [
        ((640, 640), 3, 16, 3, 2), ((320, 320), 16, 32, 3, 2), ((160, 160), 16, 16, 3), ((160, 160), 48, 32, 1),
        ((80, 80), 64, 80, 3), ((40, 40), 384, 128, 1), ((20, 20), 256, 255, 1),
    ],
    "U-Net": [
        ((256, 256), 1, 32, 3), ((256, 256), 64, 32, 3), ((128, 128), 64, 64, 3), ((16, 16), 1024, 1024, 3),
        ((256, 256), 32, 2, 1),
    ],
    "vocoder": [
        ((200,), 80, 512, 7), ((1600,), 256, 256, 3), ((1600,), 256, 256, 11, 1, 1, 5),
        ((12800,), 128, 128, 7, 1, 1, 3), ((51200,), 32, 32, 3), ((51200,), 32, 1, 7),
        ((400,), 512, 512, 7, 1, 512), ((48000,), 1, 512, 11, 5),
    ],
}  # fmt: skip
_TRANSPOSED = [
    ((32, 32), 512, 256, 2, 2),
    ((128, 128), 64, 32, 2, 2),
    ((200,), 512, 256, 16, 8),
    ((25600,), 64, 32, 4, 2),
]
_MOST_PRODUCTS = 2**33
_ODD_SHAPES = 40


def _product_shapes() -> list[tuple[int, ...]]:
    grid = itertools.product((1, 2, 5, 16, 128, 4096), (16, 256, 1024, 8192), (16, 256, 1024, 8192))
    odd = np.exp2(np.random.default_rng(0).uniform((0, 4, 4), (12, 13, 13), (_ODD_SHAPES, 3))).astype(int).tolist()
    return [tuple(shape) for shape in (*grid, *odd) if np.prod(shape) <= _MOST_PRODUCTS]


def _convolutions(largest_weight: int) -> Iterator[Case]:
    for shape in itertools.chain(*_CONVOLUTIONS.values()):
        yield layers.conv(*shape, largest_weight=largest_weight)
    for shape in _TRANSPOSED:
        yield layers.conv_transpose(*shape, largest_weight)


# Each takes the largest int8 weight.
_FAMILIES: dict[str, Callable[[int], Iterator[Case]]] = {
    "static": lambda largest: (layers.integer_gemm(*shape, largest) for shape in _product_shapes()),
    "dynamic": lambda largest: (layers.dynamic_linear(*shape, largest) for shape in _product_shapes()),
    "float": lambda _: (layers.float_gemm(*shape) for shape in _product_shapes()),
    "4-bit": lambda _: (layers.block_linear(m, -(-k // 32) * 32, n) for m, k, n in _product_shapes()),
    "conv": _convolutions,
}


def compare(case: Case, threads: int) -> tuple[float, float]:
    """Octavo's seconds, and stock's over those."""
    calls = {
        name: partial(engine(case.model, threads), case.feed)
        for name, engine in {"stock": engines.stock, "octavo": engines.ours}.items()
    }
    seconds = engines.median_seconds(calls, rounds=5, turn_seconds=0.004)
    if seconds["stock"] < seconds["octavo"] * 1.05:  # A close race gets a longer look.
        seconds = engines.median_seconds(calls, rounds=15, turn_seconds=0.01)
    return seconds["octavo"], seconds["stock"] / seconds["octavo"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", action="append", choices=list(_FAMILIES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--below", type=float, default=1.0, help="list the shapes whose lead is less than this")
    parser.add_argument("--reduce-range", action="store_true", help="7-bit weights, which stock needs without VNNI")
    arguments = parser.parse_args()
    leads: dict[str, dict[str, float]] = {}
    tables.header("shape", "microseconds", "of the peak", "lead")
    for family in arguments.family or _FAMILIES:
        for case in _FAMILIES[family](64 if arguments.reduce_range else 127):
            seconds, lead = compare(case, arguments.threads)
            leads.setdefault(family, {})[case.name] = lead
            if lead < arguments.below:
                limit = limits.bandwidth(case.work) if case.arithmetic == "bytes" else limits.peak(case.arithmetic)
                reached = case.work / seconds / limit / arguments.threads
                tables.row(case.name, f"{1e6 * seconds:.1f}", f"{reached:.0%}", f"{lead:.2f}")
    tables.header("family", "shapes", "geometric mean", "below 0.95", "least", "at")
    for family, found in leads.items():
        worst, mean = min(found, key=found.__getitem__), statistics.geometric_mean(found.values())
        behind = sum(lead < 0.95 for lead in found.values())
        tables.row(family, len(found), f"{mean:.2f}", behind, f"{found[worst]:.2f}", worst)


if __name__ == "__main__":
    main()
