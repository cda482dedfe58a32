"""The command line. Each command is a module with `configure(parser)`, which adds its flags and sets `run`."""

import importlib
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from octavo.cli.arguments import Parser
from octavo.dependencies import MissingPackageError, importing_the_rewriter, naming_missing_packages
from octavo.errors import RewriteWarning
from octavo.release import VERSION
from octavo.text import one_line

_COMMANDS = {
    "explain": "show where the time goes, what computes in float, and why",
    "optimize": "rewrite a model ahead of time",
    "quantize": "quantize a float model",
    "bench": "say whether Octavo makes a model faster, and how accurate it stays",
    "compare": "find the layer where quantization loses accuracy",
    "run": "run a command with every onnxruntime session in it rewritten",
    "cache": "list or clear the cache of rewritten models",
    "info": "show the CPU, the kernels chosen for it, and versions",
    "demo": "make and quantize a Transformer encoder, and time it",
}
_WITHOUT_ONNX = {"cache", "info", "run"}
_ERRORS_ONLY = 3


def _parser(argv: Sequence[str]) -> Parser:
    """Only the chosen command is imported."""
    parser = Parser(prog="octavo", description="Makes quantized ONNX models compute in integers, inside onnxruntime.")
    parser.add_argument("--version", action="version", version=f"octavo {VERSION}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    chosen = next((word for word in argv if not word.startswith("-")), None)
    for name, summary in _COMMANDS.items():
        command = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == chosen:
            with naming_missing_packages() if name in _WITHOUT_ONNX else importing_the_rewriter():
                module = importlib.import_module(f"octavo.cli.{name}")
            module.configure(command)
    return parser


@contextmanager
def _unwinding_on_termination() -> Iterator[None]:
    """So that unfinished files are removed, as after Ctrl-C."""
    known = (signal.SIGTERM,) if sys.platform == "win32" else (signal.SIGTERM, signal.SIGHUP)
    numbers = known if threading.current_thread() is threading.main_thread() else ()
    taken = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def main(argv: Sequence[str] | None = None) -> int:
    argv, environment = sys.argv[1:] if argv is None else argv, dict(os.environ)
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it as it is imported.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name need not fit the terminal's encoding.
    try:
        with _unwinding_on_termination(), warnings.catch_warnings():
            # The user of a command can do nothing about a library's warnings. Python's -W still comes first.
            warnings.simplefilter("default", RewriteWarning, append=True)
            warnings.simplefilter("ignore", append=True)
            arguments = _parser(argv).parse_args(argv)
            arguments.environment = environment  # As the user set it.
            if onnxruntime := sys.modules.get("onnxruntime"):
                onnxruntime.set_default_logger_severity(_ERRORS_ONLY)
            return int(arguments.run(arguments))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        return 141
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except (MissingPackageError, ValueError) as error:
        message = str(error)
    print(f"octavo: {one_line(message)}", file=sys.stderr)
    return 1
