"""What the commands' parsers share."""

import argparse
import re
from pathlib import Path
from typing import NoReturn

from octavo.text import one_line


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {one_line(message)} (see '{self.prog} --help')\n")


def positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**15:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to {2**15 - 1}, not {text!r}")
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    bare = re.sub(r"^[\[(](.*?),?\s*[\])]$", r"\1", sizes.strip())  # As Python prints a list or a tuple.
    parts = re.split(r"\s*[xX\N{MULTIPLICATION SIGN}*,]\s*|\s+", bare.strip())
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise argparse.ArgumentTypeError(f"expected positive sizes, as in 1x128 or input_ids=1x128, not {text!r}")
    return name.strip(), tuple(map(int, parts))


def add_model(parser: argparse._ActionsContainer, optional: bool = False) -> None:
    summary = "a file, a folder, or OWNER/NAME[:FILE] on the Hugging Face hub"
    parser.add_argument("model", nargs="?" if optional else None, metavar="MODEL", help=summary)


def add_strict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="do every rounding as the graph writes it")


def add_skip_padding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--skip-padding", action="store_true", help="give zeros for padded tokens, and save their time")


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace a file that this command did not write")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=positive, default=1, metavar="N", help="threads for each session (default 1)")


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="[NAME=]AxB",
        help="the shape of an input (the first, if unnamed), or the size of a named dimension; may be repeated",
    )
    parser.add_argument("--inputs", type=Path, metavar="FILE.npz", help="arrays by input name; the rest are invented")
