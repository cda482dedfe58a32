"""Publishers tell the forms of one network apart by name: model.onnx, model_int8.onnx."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from octavo.files.sources import needs_translation

# The words for each form. Among quantized forms, the earlier one is the likelier to be run on a CPU.
_QUANTIZED = (
    "quantized",
    "quant",
    "int8",
    "quint8",
    "uint8",
    "qint8",
    "i8",
    "q8",
    "qdq",
    "q4",
    "int4",
    "q4f16",
    "bnb4",
)
_FLOAT32 = ("float", "float32", "fp32", "f32")
_QUALIFIERS = ("dynamic", "static", "avx2", "avx512", "vnni", "arm64", "fp16", "f16", "opt", "optimized")
_OPTIMIZATION_LEVELS = ("o1", "o2", "o3", "o4")


def _split(file: str) -> tuple[PurePosixPath, str, list[str]]:
    """A file's folder, its network's name, and the words after that name which say what form it has."""
    path = PurePosixPath(file)
    words = re.split(r"[._-]", path.stem.lower())
    length = len(words)
    while length and words[length - 1] in (*_QUANTIZED, *_FLOAT32, *_QUALIFIERS, *_OPTIMIZATION_LEVELS):
        length -= 1
    return path.parent, "_".join(words[:length]) or "model", words[length:]


def _float32_forms(files: Iterable[str]) -> list[str]:
    """Those whose names say so come first. A plain name may hide a quantized model."""
    forms = {file: _split(file)[2] for file in files}
    return sorted((file for file in forms if {*forms[file]} <= {*_FLOAT32}), key=lambda file: (not forms[file], file))


def _preference(file: str) -> tuple[int, int, str]:
    form = _split(file)[2]
    return (
        min((_QUANTIZED.index(word) for word in form if word in _QUANTIZED), default=len(_QUANTIZED)),
        len(form),
        file,
    )


def paddle_weights(file: str) -> str | None:
    return str(PurePosixPath(file).with_suffix(".pdiparams")) if needs_translation(file) else None


def models_among(files: Collection[str]) -> list[str]:
    return sorted(file for file in files if file.lower().endswith(".onnx") or paddle_weights(file) in files)


def choose(models: Collection[str], wants_float: bool) -> str | None:
    """The quantized form of the only network, or of the one called "model". None if the names do not decide."""
    networks = {_split(file)[:2] for file in models}
    if len(networks) > 1:
        networks = {network for network in networks if network[1] == "model"}
    if len(networks) != 1:
        return None
    forms = sorted((file for file in models if _split(file)[:2] in networks), key=_preference)
    return (_float32_forms(forms) or forms)[0] if wants_float else forms[0]


def float_twin(file: str, models: Collection[str]) -> str | None:
    """The file that, by its name, is the float32 form of the same network."""
    others = (other for other in models if other != file and _split(other)[:2] == _split(file)[:2])
    return next(iter(_float32_forms(others)), None)
