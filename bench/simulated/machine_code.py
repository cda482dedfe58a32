"""Finds the inner loops of compiled code, and has llvm-mca say how many cycles they take on a given core."""

import json
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, pairwise
from pathlib import Path

_BRANCH = re.compile(r"(b|b\.\w+|bl|[ct]bn?z|j\w+|callq?)\s.*?0x([0-9a-f]+) <")
_INDIRECT = re.compile(r"(ret|br|blr)(\s|$)")
_PAGE = 4096
_LEAVES = re.compile(r"(b|br|ret|jmpq?|retq)(\s|$)")
_VECTOR_ON_STACK = re.compile(r"\b[vqds]\d+\b.*\[(sp|x29)\b|%[xyz]mm.*\(%r[sb]p\)|\(%r[sb]p\).*%[xyz]mm")


@dataclass(frozen=True)
class Loop:
    function: str
    instructions: list[str]

    def count(self, mnemonic: str) -> int:
        return sum(line.split()[0] == mnemonic for line in self.instructions)

    @property
    def spills(self) -> int:
        """How many of its instructions move a vector to or from the stack."""
        return sum(bool(_VECTOR_ON_STACK.search(line)) for line in self.instructions)


def output_of(*command: str | Path, given: str | None = None) -> str:
    if not shutil.which(command[0]):
        raise SystemExit(f"{command[0]} is missing. docs/cpus.md lists what the simulation needs.")
    done = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def disassemble(binary: Path) -> dict[str, dict[int, str]]:
    """Each function's instructions, by address."""
    listing = output_of("llvm-objdump-19", "--disassemble", "--demangle", "--no-show-raw-insn", binary)
    functions: dict[str, dict[int, str]] = {}
    for line in listing.splitlines():
        if heading := re.fullmatch(r"[0-9a-f]+ <(.*)>:", line):
            code = functions.setdefault(re.sub(r"octavo::|\(anonymous namespace\)::", "", heading[1]), {})
        elif instruction := re.match(r" +([0-9a-f]+):\s+(.*)", line):
            code[int(instruction[1], 16)] = instruction[2]
    return functions


def inner_loops(binary: Path) -> Iterator[Loop]:
    """The runs of instructions that end by branching to their start, and hold no other loop."""
    for function, code in disassemble(binary).items():
        addresses, barrier = list(code), -1
        for index, (address, text) in enumerate(code.items()):
            branch = _BRANCH.match(text)
            target = int(branch[2], 16) if branch and not branch[1].startswith(("bl", "call")) else address
            if barrier < target < address and target in code:
                yield Loop(function, [code[at] for at in addresses[addresses.index(target) : index + 1]])
                barrier = address
            elif _LEAVES.match(text):
                barrier = address


def _as_source(instruction: str) -> str:
    """llvm-mca follows no branch, so any target will do. It takes a call for 100 cycles, and cannot time atomics."""
    instruction = re.sub(r"^(ldadd|swp|cas)\w*\s+(\w+),.*(\[\w+\])", r"ldr \2, \3", instruction)
    instruction = re.sub(r"0x[0-9a-f]+ <.*", "here", instruction)
    return re.sub(r"^(bl|blr|br|ret)\b.*", "b here", instruction)


def cycles(runs: Sequence[Sequence[str]], triple: str, core: str, turns: int = 100) -> list[float]:
    """For one turn of each run of instructions, if every load hits L1 and every branch is predicted."""
    regions = ("\n".join(["# LLVM-MCA-BEGIN", *map(_as_source, run), "# LLVM-MCA-END"]) for run in runs)
    options = f"-mtriple={triple}", f"-mcpu={core}", f"-iterations={turns}", "-all-views=0", "-summary-view", "-json"
    report = json.loads(output_of("llvm-mca-19", *options, given="\n".join(["here:", *regions, ""])))
    return [region["SummaryView"]["TotalCycles"] / turns for region in report["CodeRegions"]]


def steady_cycles(runs: Sequence[Sequence[str]], triple: str, core: str) -> list[float]:
    """Without the time to fill the pipeline, which a program pays once and not for each run."""
    few, more = cycles(runs, triple, core, 10), cycles(runs, triple, core, 30)
    return [(30 * b - 10 * a) / 20 for a, b in zip(few, more, strict=True)]


def executed_blocks(program: Path, *arguments: str, isa: str) -> Counter[tuple[str, ...]]:
    """How often a static Arm program runs each stretch without a branch, between its two calls of `mark_trace`."""
    functions = disassemble(program)
    code = {address: text for function in functions.values() for address, text in function.items()}
    emulator = "qemu-aarch64", "-cpu", "max,sve=off,pauth=off", "-E", f"OCTAVO_ISA={isa}"
    log = output_of(*emulator, "-d", "exec,nochain", "-D", "/dev/stdout", program, *arguments)
    starts = [int(address, 16) for address in re.findall(r"\[[0-9a-f]+/([0-9a-f]+)/", log)]
    mark = min(functions["mark_trace"])
    begin = starts.index(mark)

    @cache
    def branch_after(address: int) -> int:
        return next(at for at in count(address, 4) if _BRANCH.match(code[at]) or _INDIRECT.match(code[at]))

    blocks: Counter[tuple[str, ...]] = Counter()
    for (before, first), times in Counter(pairwise(starts[begin : starts.index(mark, begin + 1)])).items():
        # qemu also logs where it cuts a stretch: at the end of a page, or because it is long.
        branch = branch_after(before)
        has_looped = before // _PAGE == branch // _PAGE and f"{first:#x} " in code[branch]
        if has_looped or not before < first <= branch:
            blocks[tuple(code[at] for at in range(first, branch_after(first) + 4, 4))] += times
    return blocks
