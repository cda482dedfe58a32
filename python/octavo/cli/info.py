"""`octavo info`."""

import argparse
import importlib
import os
import platform
import shlex
from importlib.metadata import distributions, packages_distributions
from importlib.util import find_spec

import onnxruntime

from octavo import _native
from octavo.cli.arguments import add_json
from octavo.cli.output import print_json, say
from octavo.library import library_path
from octavo.release import VERSION


def configure(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    parser.add_argument("--library", action="store_true", help="print only the custom-op library's path")
    parser.set_defaults(run=run)


def cpu_name() -> str:
    name = importlib.import_module("cpuinfo").get_cpu_info().get("brand_raw") if find_spec("cpuinfo") else None
    return name or platform.machine()


def _version(package: str) -> str:
    return next((found.version for found in distributions(name=package)), "(not installed)")


def _clashing_runtimes() -> list[str]:
    """onnxruntime-gpu and its like install into onnxruntime's folder, so the last one overwrites the others."""
    packages = sorted(set(packages_distributions().get("onnxruntime", ())))
    if len(packages) < 2:
        return []
    wanted = next(package for package in packages if package != "onnxruntime")
    requirement = shlex.quote(f"{wanted}=={_version(wanted)}")
    return [
        f"{' and '.join(packages)} are installed in one folder, so providers may be missing. To keep {wanted}, run: "
        f"pip uninstall -y {shlex.join(packages)} && pip install {requirement}"
    ]


def _warnings() -> list[str]:
    found = _clashing_runtimes()
    if _native.supported_isas() == ["portable"]:
        found.append(
            "This CPU has only the portable kernels, so stock onnxruntime may be faster. "
            "Sessions leave models alone unless OCTAVO_ISA=portable."
        )
    elif _native.isa() == "portable":
        found.append("OCTAVO_ISA chose the portable kernels, so stock onnxruntime may be faster.")
    if "amx" in _native.supported_isas() and _native.isa() != "amx":
        cause = (
            "the operating system does not let Octavo use it"
            if os.environ.get("OCTAVO_ISA") == "amx"
            else "Octavo uses it only with OCTAVO_ISA=amx, since those kernels have not been timed on a real CPU"
        )
        found.append(f"This CPU has AMX, but {cause}. Stock onnxruntime may be faster: check with 'octavo bench'.")
    return found


def run(arguments: argparse.Namespace) -> int:
    if arguments.library:
        print(library_path())
        return 0
    facts: dict[str, str | list[str]] = {
        "isa": _native.isa(),
        "supported": _native.supported_isas(),
        "cpu": cpu_name(),
        "library": library_path(),
        "octavo": VERSION,
        "onnxruntime": onnxruntime.__version__,  # Its package has several names.
        "providers": onnxruntime.get_available_providers(),
        **{package: _version(package) for package in ("onnx", "onnx_ir", "numpy")},
        "python": platform.python_version(),
    }
    if arguments.json:
        print_json({**facts, "warnings": _warnings()})
        return 0
    for name, value in facts.items():
        say(f"{name:13}{value if isinstance(value, str) else ', '.join(value)}")
    for warning in _warnings():
        say(warning)
    return 0
