"""Everything but the model that decides what the rewriting gives."""

from dataclasses import dataclass, replace
from typing import Self

import onnxruntime as ort

from octavo.library import config_entry
from octavo.runtime.session_options import DATA_FOLDER


def _asks_for_float_activations(options: ort.SessionOptions) -> bool:
    """Whether the options keep onnxruntime from rounding the activations of weight-only products. Level 4 is int8."""
    level = config_entry(options, "session.qdq_matmulnbits_accuracy_level") or "4"
    return level != "4" or config_entry(options, "session.disable_quant_qdq") == "1"


@dataclass(frozen=True)
class Settings:
    """The rewriting is given nothing else, and every field is part of the cache's key."""

    strict: bool = False
    quantize: bool = False
    skip_padding: bool = False
    float_activations: bool = False  # Whether weight-only layers must not round theirs.
    one_file: bool = False  # Whether the weights must lie inside the model.

    def adjusted_to(self, options: ort.SessionOptions) -> Self:
        # A model that onnxruntime saves must not point into the cache, and DATA_FOLDER would hide our data file.
        one_file = bool(options.optimized_model_filepath or config_entry(options, DATA_FOLDER))
        return replace(self, float_activations=_asks_for_float_activations(options), one_file=one_file)
