"""Inputs that the user did not give: invented ones for a model without samples, and variations of real samples."""

import numpy as np
import onnx_ir as ir

from octavo.files.feeds import Feed
from octavo.files.invented_feeds import make_feed
from octavo.format.packing import Array

_LEAST_SIGNAL = 256  # A float input with fewer values is a setting, such as a speed or an image's size.
_QUIET = 1e-6
_SYLLABLE = 1600


def _signals(feed: Feed, least: int = _LEAST_SIGNAL) -> list[str]:
    floats = (name for name, x in feed.items() if x.dtype.kind == "f" and x.size >= least)
    return [name for name in floats if "mask" not in name.lower() and np.isfinite(feed[name]).all()]


def _like_a_picture(noise: Array) -> Array:
    """Amplitudes fall with the frequency, as in photographs. The two longest axes are taken for height and width."""
    axes = sorted(np.argsort(noise.shape, kind="stable")[-2:].tolist())
    frequencies = [np.fft.fftfreq(size) * (axis in axes) for axis, size in enumerate(noise.shape)]
    radius = np.sqrt(sum(np.square(f) for f in np.meshgrid(*frequencies, indexing="ij", sparse=True)))
    smooth = np.fft.ifftn(np.fft.fftn(noise, axes=axes) / np.maximum(radius, 0.01), axes=axes).real
    return np.asarray(smooth / smooth.std(), noise.dtype)


def _like_a_voice(noise: Array) -> Array:
    """Syllables of a tenth of a second at 16 kHz, each with its own pitch, timbre and level."""
    rng, times = np.random.default_rng(0), np.arange(_SYLLABLE)
    syllables = []
    for _ in range(-(-noise.size // _SYLLABLE)):
        harmonics = np.arange(1, 25)[:, None]
        waves = np.sin(harmonics * rng.uniform(0.04, 0.1) * times) * rng.lognormal(0, 1.5, harmonics.shape) / harmonics
        syllables.append(waves.sum(0) * np.hanning(_SYLLABLE))
    voice = np.concatenate(syllables)[: noise.size].reshape(noise.shape)
    return np.asarray(voice / voice.std() + 0.03 * noise, noise.dtype)


def _shaped(noise: Array) -> Array:
    if noise.size == max(noise.shape) >= 2 * _SYLLABLE:
        return _like_a_voice(noise)
    return _like_a_picture(noise) if noise.ndim == 4 else noise


def invented(model: ir.Model) -> Feed | None:
    """A feed whose signals have a variance of 1. None if it cannot be guessed, or a loop might never end on it."""
    if any(node.op_type in {"Loop", "Scan"} or node.op_type.endswith("Search") for node in model.graph.all_nodes()):
        return None
    try:
        feed = make_feed(model)
    except (ValueError, MemoryError):
        return None
    return feed | {name: _shaped(feed[name]) for name in _signals(feed)}


def silenced(feed: Feed) -> list[Feed]:
    """The feed with its float inputs near zero, if it has any. The layers then read what the model itself adds."""
    floats = _signals(feed) or ([] if any(x.dtype.kind in "iu" for x in feed.values()) else _signals(feed, least=1))
    return [feed | {name: feed[name] * _QUIET for name in floats}] if floats else []


def _noisy(x: Array, rng: np.random.Generator) -> Array:
    return np.clip(x + rng.normal(0, 0.05 * np.ptp(x), x.shape), x.min(), x.max())


def _faded(x: Array, gain: Array | float) -> Array:
    """A picture fades to its darkest value, and anything else to zero."""
    floor = x.min() if x.ndim == 4 else 0
    return np.asarray(floor + (x - floor) * gain)


def _dim(x: Array, rng: np.random.Generator) -> Array:
    return _faded(x, rng.uniform(0.2, 0.5))


def _uneven(x: Array, rng: np.random.Generator) -> Array:
    axis = int(np.argmax(x.shape))
    gains = np.geomspace(1, 0.2 if x.ndim == 4 else 0.002, x.shape[axis])[:: rng.choice([-1, 1])]
    return _faded(x, gains.reshape(-1, *[1] * (x.ndim - 1 - axis)))


def variations(feeds: list[Feed], seed: int) -> list[Feed]:
    """A noisy, a dim and an uneven feed, since what a model meets is seldom as clean as its samples."""
    rng, varied = np.random.default_rng(seed), []
    for number, change in enumerate((_noisy, _dim, _uneven), seed):
        feed = feeds[number % len(feeds)]
        if changed := {name: change(feed[name], rng).astype(feed[name].dtype) for name in _signals(feed)}:
            varied.append(feed | changed)
    return varied
