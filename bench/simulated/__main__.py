"""Puts each inner loop of the Arm kernels through llvm-mca, and prints its share of the core's peak.

The peak is the rate at which the core does nothing but the loop's kind of product. The simulation takes every load for
a hit in L1, so it bounds the speed of a real CPU from above.
"""

import argparse
import json
import operator
import platform
import re
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from bench.harness import tables
from bench.simulated.machine_code import Loop, cycles, executed_blocks, inner_loops, output_of, steady_cycles
from bench.simulated.x86 import report_x86

ROOT = Path(__file__).parents[2]
COMPILER = "aarch64-linux-gnu-g++"
CORES = "neoverse-n1", "neoverse-v1", "neoverse-v2"
# Each unit's name in the figures, and the cores that can run it.
UNITS = {"neon": ("sdot", CORES), "i8mm": ("i8mm", CORES[1:])}
PRODUCTS = "sdot", "sudot", "usdot", "smmla", "usmmla", "fmla"
# The functions that multiply, and their names in the tables.
KERNELS = {
    r"Int8Tiles<\w+>::run<(\d), (\d)>": "dense and convolution, tile of {}x{} vectors",
    r"PromptTiles::run<(\d), 1>": "blocks, tile of {}x1 vectors",
    r"decode_rows<(\d), (\d)>": "{}-bit blocks, few rows: {}",
    r"SlidingWindow::slide_whole<(\d)>": "depthwise 3x3, stride {}",
    r"DepthwiseTiles::run<1, false>": "depthwise",
    r"DepthwiseTiles::run<1, true>": "depthwise with zero points",
    r"score_chunk<1>": "attention's scores",
    r"QueryLanes::attend": "attention's values",
    r"FloatTiles::run<6, 1>": "float, tile of 6x1 vectors",
}
DENSE_TILE = "dense and convolution, tile of 6x1 vectors"
LEAST_SHARE = 0.8


def build(folder: Path, target: str, cross: bool = True) -> None:
    if not (folder / "build.ninja").exists():
        arm = "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64", f"-DCMAKE_CXX_COMPILER={COMPILER}"
        options = "-DCMAKE_BUILD_TYPE=Release", "-DOCTAVO_PYTHON=OFF", *(arm if cross else ())
        output_of("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *options)
    output_of("cmake", "--build", folder, "--target", target)


def loops_of(folder: Path, unit: str, cross: bool = True) -> Iterator[Loop]:
    target = f"csrc/CMakeFiles/octavo_kernels.dir/kernels/units/{unit}.cpp.o"
    build(folder, target, cross)
    return inner_loops(folder / target)


def multiplying_loops(folder: Path, unit: str) -> Iterator[tuple[str, str, Loop]]:
    """Each with the name of its kernel, and its kind of product."""
    for loop in loops_of(folder, unit):
        product = max(PRODUCTS, key=loop.count)
        for pattern, name in KERNELS.items():
            found = re.search(pattern, loop.function)
            if found and loop.count(product) and (product == "fmla") == name.startswith("float"):
                yield name.format(*found.groups()), product, loop


def products_in(loop: Loop) -> int:
    return sum(map(loop.count, PRODUCTS))


@cache
def peak(core: str, product: str) -> float:
    """Instructions a cycle, when none waits for another."""
    operands = {"fmla": "v30.4s, v31.4s", "sudot": "v30.16b, v31.4b[0]"}.get(product, "v30.16b, v31.16b")
    independent = [f"{product} v{i}.4s, {operands}" for i in range(24)]
    return len(independent) / cycles([independent], "aarch64", core, 1000)[0]


def shares(folder: Path, unit: str) -> list[tuple[str, str, Loop, dict[str, float]]]:
    """A kernel's main loop, which has the most products, comes before those for what remains of the depth."""
    found = sorted(multiplying_loops(folder, unit), key=lambda entry: (entry[0], -entry[2].count(entry[1])))
    times = {core: cycles([loop.instructions for *_, loop in found], "aarch64", core) for core in UNITS[unit][1]}
    return [
        (name, product, loop, {core: products_in(loop) / times[core][i] / peak(core, product) for core in times})
        for i, (name, product, loop) in enumerate(found)
    ]


def report_loops(folder: Path, as_json: bool) -> list[str]:
    """Returns what falls short."""
    dense, faults = {}, []
    for unit, (label, cores) in UNITS.items():
        found = shares(folder, unit)
        tile = next(share for name, _, _, share in found if name == DENSE_TILE)
        dense |= {f"{core}, {label}": round(tile[core], 3) for core in cores}
        faults += [f"{unit}: '{name}' spills" for name, _, loop, _ in found if loop.spills]
        if not as_json:
            tables.header(f"{unit} loop", "products", "instructions", "spills", *cores)
            for name, product, loop, share in found:
                percents = (f"{share[core]:.0%}" for core in cores)
                tables.row(name, f"{products_in(loop)} {product}", len(loop.instructions), loop.spills, *percents)
    if as_json:
        print(json.dumps(dense))
    return faults + [
        f"{key}: the dense tile reaches {share:.0%}" for key, share in dense.items() if share < LEAST_SHARE
    ]


def report_attention(folder: Path, tokens: int, depth: int) -> None:
    """The whole operator, with its rounding, packing and softmax: qemu counts how often each block runs."""
    build(folder, "octavo_core")
    tables.header(f"attention, {tokens} tokens of depth {depth}: thousands of cycles", *CORES)
    with tempfile.TemporaryDirectory() as scratch:
        program, source = Path(scratch, "attention"), Path(__file__).with_name("attention.cpp")
        library = folder / "csrc/liboctavo_core.a"
        output_of(COMPILER, "-std=c++20", "-O1", "-static", f"-I{ROOT / 'csrc'}", source, library, "-o", program)
        for arithmetic, unit in ("float", "neon"), ("integer", "neon"), ("integer", "i8mm"):
            blocks = executed_blocks(program, str(tokens), str(depth), arithmetic, isa=unit)
            cells = dict.fromkeys(CORES, "")
            for core in UNITS[unit][1]:
                times = steady_cycles(list(blocks), "aarch64", core)
                cells[core] = f"{sum(map(operator.mul, blocks.values(), times)) / 1000:.0f}"
            tables.row(f"{arithmetic}, {unit}", *cells.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, metavar="FOLDER", help="a CMake build to make or to reuse")
    parser.add_argument("--check", action="store_true", help="fail if a loop spills, or the dense tile is below 80%%")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--json", action="store_true", help="print only the dense int8 tile's shares, as one object")
    which.add_argument("--attention", nargs=2, type=int, metavar=("TOKENS", "DEPTH"), help="simulate one whole head")
    which.add_argument("--x86", action="store_true", help="test the method: simulate this CPU's AVX2, and time it")
    arguments = parser.parse_args()
    folder = arguments.build or ROOT / "build" / ("simulated-x86" if arguments.x86 else "simulated")
    if arguments.x86:
        if platform.machine() != "x86_64":
            parser.error("--x86 needs an x86 CPU")
        report_x86(list(loops_of(folder, "avx2", cross=False)))
    elif arguments.attention:
        report_attention(folder, *arguments.attention)
    elif (faults := report_loops(folder, arguments.json)) and arguments.check:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
