"""Everything but the model that decides what the rewriting gives."""

from dataclasses import dataclass, replace
from typing import Self

import onnxruntime as ort

from octavo.library import config_entry
from octavo.runtime.session_options import DATA_FOLDER


@dataclass(frozen=True)
class Settings:
    """The rewriting is given nothing else, and every field is part of the cache's key."""

    strict: bool = False
    quantize: bool = False
    one_file: bool = False  # Whether the weights must lie inside the model.

    def adjusted_to(self, options: ort.SessionOptions) -> Self:
        # A model that onnxruntime saves must not point into the cache, and DATA_FOLDER would hide our data file.
        return replace(self, one_file=bool(options.optimized_model_filepath or config_entry(options, DATA_FOLDER)))
