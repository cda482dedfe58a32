"""How one layer is to be quantized."""

from dataclasses import dataclass
from enum import Enum

from octavo.format.packing import Array


class Form(Enum):
    """The weights have 8 bits and a scale for each output, except in the last two forms."""

    BY_ROW = "a grid for each row or pixel, found as the model runs"
    BY_SAMPLE = "a grid for each sample, found as the model runs"
    STATIC = "one grid, from the samples"
    WEIGHTS = "float in the graph, which Octavo rounds in blocks"
    FOUR_BITS = "the same, with 4-bit weights in blocks"
    STATE = "only the weights for a recurrent layer's state, while those for its input stay in float"


@dataclass(frozen=True, eq=False)
class Recipe:
    form: Form
    # Each input channel is divided by its factor, and its weights are multiplied by it. That is called equalizing.
    factors: Array | None = None
    # The part that all rows of the input have in common, as [channels, taps]. The error that rounded weights make on
    # it is known in advance, so the bias corrects it.
    steady: Array | None = None
    separates_outliers: bool = False  # Whether a row's outliers are multiplied in float. See docs/numerics.md.
    rows: Array | None = None  # Of the input, for rounding to 4 bits.
    are_rows_real: bool = False  # Or else they are invented, and only their sizes are to be trusted.
    noise: float = 0  # The estimated power of the layer's own error, over that of its result.
