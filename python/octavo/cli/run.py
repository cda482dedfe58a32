"""`octavo run`."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from octavo import runtime
from octavo.cli.arguments import add_skip_padding, add_strict
from octavo.runtime.opening import require_hook


def configure(parser: argparse.ArgumentParser) -> None:
    add_strict(parser)
    add_skip_padding(parser)
    parser.add_argument("--quantize", action="store_true", help="quantize float models to int8 first")
    parser.add_argument("--record", type=Path, metavar="DIR", help="save the sessions' inputs there, as samples")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND...", help="such as: python app.py")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> NoReturn:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise ValueError("expected a command, as in 'octavo run python app.py'")
    if shutil.which(command[0]) is None:
        raise ValueError(f"{command[0]}: no such program; expected a command, as in 'octavo run python app.py'")
    try:
        require_hook()
    except RuntimeError as error:
        raise ValueError(str(error)) from error
    startup = str(Path(runtime.__file__).with_name("startup"))
    environment = {
        **arguments.environment,
        "PYTHONPATH": os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")])),
        "OCTAVO_RUN": ",".join(flag for flag in ("strict", "quantize", "skip_padding") if getattr(arguments, flag)),
    }
    if arguments.record:
        arguments.record.mkdir(0o700, parents=True, exist_ok=True)
        environment["OCTAVO_RECORD"] = str(arguments.record.absolute())
    if sys.platform == "win32":  # There, exec would return to the shell at once, with an exit code of 0.
        sys.exit(subprocess.call(command, env=environment))
    os.execvpe(command[0], command, environment)  # Signals and the exit code are then the command's own.
