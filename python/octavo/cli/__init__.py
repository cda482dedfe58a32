"""The command line. Each command is a module with `add_command(subparsers)`, which sets `run`."""

import sys
from collections.abc import Sequence

from octavo.cli import bench, compare, demo, explain, info, optimize, quantize, run
from octavo.cli.arguments import Parser
from octavo.text import one_line

_COMMANDS = (explain, optimize, quantize, bench, compare, run, info, demo)


def _parser() -> Parser:
    parser = Parser(prog="octavo", description="Makes quantized ONNX models compute in integers, inside onnxruntime.")
    parser.add_argument("--version", action="version", version=f"octavo {info.own_version()}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_command(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        return 141
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ValueError as error:
        message = str(error)
    print(f"octavo: {one_line(message)}", file=sys.stderr)
    return 1
