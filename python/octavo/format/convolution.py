"""A convolution's geometry, and its weights in the layouts of Conv, DepthwiseConv and ConvTranspose."""

import math
from dataclasses import dataclass, replace

import numpy as np

from octavo import _native
from octavo.format import packing
from octavo.format.operators import MAX_WINDOW, choice_index
from octavo.format.packing import PANEL, QUAD, Array, Int8Matrix, NamedArrays

_CHANNEL_WRAP = _native.LIMITS["channel_wrap"]

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Window:
    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    pads: Sizes  # Before each axis, then after each.
    auto_pad: str = "NOTSET"

    def fault(self, most_axes: int = 2) -> str | None:
        """Why the operators cannot take this window, or None if they can."""
        axes = len(self.kernel)
        if not 1 <= axes <= most_axes:
            return f"it has {axes} spatial axes, and Octavo handles 1 to {most_axes}"
        for name, count, low in (
            ("kernel", axes, 1),
            ("strides", axes, 1),
            ("dilations", axes, 1),
            ("pads", 2 * axes, 0),
        ):
            values = getattr(self, name)
            if len(values) != count or not all(low <= value <= MAX_WINDOW for value in values):
                return f"{name} must be {count} numbers from {low} to {MAX_WINDOW}, not {list(values)}"
        if self._same is None or (self.auto_pad != "NOTSET" and any(self.pads)):
            return "auto_pad must be one of NOTSET, VALID, SAME_UPPER, SAME_LOWER, and NOTSET where there are pads"
        return None

    @property
    def _same(self) -> int | None:
        return choice_index("same", "NOTSET" if self.auto_pad == "VALID" else self.auto_pad)

    def attributes(self) -> dict[str, object]:
        axes = len(self.kernel)
        lists = {
            "kernel": self.kernel,
            "strides": self.strides,
            "dilations": self.dilations,
            "pads_before": self.pads[:axes],
            "pads_after": self.pads[axes:],
        }
        return {name: list(values) for name, values in lists.items()} | {"same": self._same}


@dataclass(frozen=True)
class Convolution:
    """Its weights have a column for each output channel, and rows in the order [taps, inputs of a group].

    A transposed convolution is computed as one plain convolution for each *phase*. A phase is the set of output pixels
    whose positions leave the same remainder when divided by the stride.
    """

    window: Window
    channels: int
    columns: int
    groups: int = 1
    output_padding: Sizes | None = None  # Not None for a transposed convolution.

    @property
    def op_type(self) -> str:
        if self.output_padding is not None:
            return "ConvTranspose"
        return "DepthwiseConv" if self.channels == self.columns == self.groups else "Conv"

    @property
    def is_pointwise(self) -> bool:
        """Whether it is a product for each pixel."""
        w = self.window
        return self.op_type == "Conv" and {self.groups, *w.kernel, *w.strides} == {1} and not any(w.pads)

    @property
    def has_planes_in_lines(self) -> bool:
        """A 3-D convolution runs as a 2-D one, on an image that holds all the planes under its window.

        If this is true, that image has the first line of each plane, then the second line of each, and so on.
        Otherwise each of its pixels has the channels of all planes side by side.
        """
        return len(self.window.kernel) == 3 and (self.groups > 1 or self.op_type == "DepthwiseConv")

    def fault(self) -> str | None:
        w = self.window
        if not self.has_planes_in_lines or w.kernel[0] == 1:
            return None
        if w.dilations[1] > 1 or w.kernel[0] * max(w.kernel[1], w.strides[1], *w.pads[1::3]) > MAX_WINDOW:
            return "it has 3 spatial axes and groups, and its window is dilated or very large along the height"
        return None

    def in_tap_order(self, matrix: Int8Matrix) -> Int8Matrix:
        """The matrix with its rows in the order that the operators read. Only a 3-D window changes that."""
        if len(self.window.kernel) < 3:
            return matrix
        taps = matrix.codes.reshape(*self.window.kernel, -1, self.columns)
        moved = np.moveaxis(taps, 0, 1 if self.has_planes_in_lines else 2)
        return replace(matrix, codes=moved.reshape(matrix.shape))

    @property
    def image_kernel(self) -> Sizes:
        """The window's size in the 2-D image that a 3-D convolution runs on. Other windows stay as they are."""
        if len(self.window.kernel) < 3:
            return self.window.kernel
        depth, height, width = self.window.kernel
        return height * depth if self.has_planes_in_lines else height, width

    def attributes(self) -> dict[str, object]:
        if self.op_type == "DepthwiseConv":
            return self.window.attributes() | {"channels": self.channels}
        sizes = {"channels": self.channels, "columns": self.columns, "groups": self.groups}
        if self.output_padding is None:
            return self.window.attributes() | sizes
        w, axes = self.window, len(self.window.kernel)
        return sizes | {
            "kernel": list(self.phase_kernel),
            "phases": list(w.strides),
            "crop": list(w.pads[:axes]),
            "growth": self._growth,
        }

    @property
    def _growth(self) -> list[int]:
        """The pixels that a transposed convolution's result has beyond its input's times the stride."""
        w, axes, extra = self.window, len(self.window.kernel), self.output_padding or ()
        return [self.reach(i) - w.strides[i] + extra[i] - w.pads[i] - w.pads[axes + i] for i in range(axes)]

    def reach(self, axis: int) -> int:
        """How many pixels the dilated window spans."""
        return (self.window.kernel[axis] - 1) * self.window.dilations[axis] + 1

    @property
    def phase_kernel(self) -> Sizes:
        return tuple(-(-self.reach(axis) // stride) for axis, stride in enumerate(self.window.strides))

    def transposed_bytes(self) -> int:
        """The size of a transposed convolution's packed weights: each phase of each group is padded to whole panels."""
        filters = math.prod(self.window.strides) * self.groups
        depth = math.prod(self.phase_kernel) * self.channels // self.groups
        return filters * (depth + -depth % QUAD) * -(-self.columns // self.groups // PANEL) * PANEL

    def pack(self, matrix: Int8Matrix, bias: Array | None) -> NamedArrays:
        """The inputs that hold the weights and the bias."""
        matrix = self.in_tap_order(matrix.signed())
        if self.op_type == "DepthwiseConv":
            return self._pack_depthwise(matrix, bias)
        transposed = self.output_padding is not None
        kernel = self.phase_kernel if transposed else self.image_kernel
        joins_taps = self.groups == 1 and (transposed or self.window.dilations[-1] == 1)
        width = self.columns // self.groups
        groups = [slice(start, start + width) for start in range(0, self.columns, width)]
        filters = self._phases(matrix) if transposed else [matrix]
        parts = [whole.columns(group) for whole in filters for group in groups]
        biases = [None if bias is None else bias[group] for _ in filters for group in groups]
        segments = math.prod(kernel[:-1] if joins_taps else kernel)
        return packing.pack_int8(parts, segments) | {"bias": packing.pack_bias(biases, [width] * len(parts))}

    def pack_floats(self, matrix: Array, bias: Array | None) -> NamedArrays:
        """The same for FloatConv. A depthwise one has its channels side by side in each panel."""
        count = 1 if self.op_type == "DepthwiseConv" else self.groups
        biases = [None] * count if bias is None else np.split(bias, count)
        packed_bias = packing.pack_bias(biases, [self.columns // count] * count)
        return packing.pack_float(np.split(matrix, count, axis=1)) | {"bias": packed_bias}

    @property
    def has_narrow_phases(self) -> bool:
        """Whether it is transposed, and each phase alone would leave much of its vectors empty."""
        is_narrow = self.groups == 1 and self.columns < (4 if self.columns % PANEL else 2) * PANEL
        return self.output_padding is not None and (is_narrow or self.channels == self.columns == self.groups)

    def with_joined_phases(self, matrix: Int8Matrix) -> tuple["Convolution", Int8Matrix, dict[str, Sizes]]:
        """A transposed convolution as a plain one with its phases side by side, and the attributes of the Interleave
        that completes it. A depthwise one stays so, and needs its input's channels repeated for each phase."""
        w, ones = self.window, (1,) * len(self.window.kernel)
        crop = w.pads[: len(ones)]
        spill = [growth + before for growth, before in zip(self._growth, crop, strict=True)]
        after = [max(0, -(-pixels // stride)) for pixels, stride in zip(spill, w.strides, strict=True)]
        window = Window(self.phase_kernel, ones, ones, (*(size - 1 for size in self.phase_kernel), *after))
        phases = self._phases(matrix.signed())
        joined = Int8Matrix(*(np.hstack([getattr(x, name) for x in phases]) for name in ("codes", "scale", "zero")))
        crop_after = tuple(after[i] * w.strides[i] - spill[i] for i in range(len(ones)))
        interleave = {"phases": w.strides, "crop": crop, "crop_after": crop_after}
        columns = joined.shape[1]
        channels, groups = (self.channels, 1) if self.groups == 1 else (columns, columns)
        return Convolution(window, channels, columns, groups), joined, interleave

    def _pack_depthwise(self, matrix: Int8Matrix, bias: Array | None) -> NamedArrays:
        taps, wrap = matrix.shape[0], np.arange(self.channels + _CHANNEL_WRAP) % self.channels
        quads = np.pad(matrix.codes, ((0, -taps % QUAD), (0, 0))).reshape(-1, QUAD, self.channels)[:, :, wrap]
        return {
            "weight": quads.transpose(0, 2, 1).copy(),
            "weight_scale": matrix.scale[wrap],
            "weight_sums": (matrix.codes - matrix.zero).sum(0, np.int32)[wrap],
            "weight_zero": matrix.zero[wrap] if matrix.zero.any() else None,
            "bias": None if bias is None else bias[wrap].astype(np.float32),
        }

    def _phases(self, matrix: Int8Matrix) -> list[Int8Matrix]:
        """A phase takes every stride-th tap, last first. Taps that the kernel lacks hold the zero point."""
        w = self.window
        sizes = np.multiply(self.phase_kernel, w.strides)
        spread = np.empty((*sizes, self.channels // self.groups, self.columns), np.int8)
        spread[...] = matrix.zero
        real_taps = tuple(slice(0, self.reach(axis), dilation) for axis, dilation in enumerate(w.dilations))
        spread[real_taps] = matrix.codes.reshape(*w.kernel, -1, self.columns)
        taps = (spread[tuple(map(slice, phase, [None, None], w.strides))] for phase in np.ndindex(w.strides))
        return [
            replace(matrix, codes=np.flip(part, tuple(range(len(w.kernel)))).reshape(-1, self.columns)) for part in taps
        ]
