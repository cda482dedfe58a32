"""Whisper-tiny in int8: milliseconds for the encoder and for a token, beside CTranslate2 if it is installed."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import onnx_ir as ir

from bench.harness import engines, tables
from bench.models.language import whisper_ctranslate2, whisper_optimum
from octavo.files import caches
from octavo.files.invented_feeds import make_feed

_PROMPT = [50258, 50259, 50359, 50363]  # Start, English, transcribe, no timestamps.
_END = 50257
_BEAMS, _STEPS = (1, 5), 24
_COLUMNS = ["encoder", *(f"token, {beams} beam{'s' * (beams > 1)}" for beams in _BEAMS)]
_FEATURES = np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32)


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


class _Optimum:
    """The runs that Optimum makes, without its search in PyTorch between them."""

    def __init__(self, open_model: Callable[..., engines.Engine]) -> None:
        path = whisper_optimum() / "decoder_model_merged.onnx"
        self.encoder, self.decoder = open_model(path.with_name("encoder_model.onnx")), open_model(path)
        self.model = ir.load(path)
        self.states = self.encoder({"input_features": _FEATURES})[0]

    def token(self, beams: int) -> float:
        given = {"input_ids": np.array([_PROMPT] * beams), "encoder_hidden_states": self.states.repeat(beams, 0)}
        feed, times = make_feed(self.model, given=given), []
        carried, names = caches.carried_outputs(self.model.graph), [value.name for value in self.model.graph.outputs]
        for _ in range(_STEPS + 1):
            start = time.perf_counter()
            outputs = dict(zip(names, self.decoder(feed), strict=True))
            times.append(time.perf_counter() - start)
            feed = caches.next_token_feed(feed, {name: outputs[present] for name, present in carried.items()})
        return statistics.mean(times[1:])

    def __call__(self) -> list[float]:
        return [_seconds(lambda: self.encoder({"input_features": _FEATURES})), *map(self.token, _BEAMS)]


def _ctranslate2(threads: int) -> Callable[[], list[float]]:
    """Its tokens include its search. Their time is the difference between a long text and a short one."""
    import ctranslate2

    model = ctranslate2.models.Whisper(str(whisper_ctranslate2()), compute_type="int8", intra_threads=threads)
    encode = partial(model.encode, ctranslate2.StorageView.from_array(_FEATURES))
    generate = partial(model.generate, encode(), [_PROMPT], suppress_tokens=[_END])

    def token(beams: int) -> float:
        # It writes half as many tokens as `max_length` says.
        short, long = (_seconds(partial(generate, beam_size=beams, max_length=2 * n)) for n in (8, 8 + _STEPS))
        return (long - short) / _STEPS

    return lambda: [_seconds(encode), *map(token, _BEAMS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--baseline", default=os.environ.get("OCTAVO_BASELINE"), help="another release's command")
    arguments = parser.parse_args()
    opens = {"stock": engines.stock, "Octavo": engines.ours}
    opens |= {"baseline": partial(engines.baseline, arguments.baseline)} if arguments.baseline else {}
    running = {name: _Optimum(partial(open_model, threads=arguments.threads)) for name, open_model in opens.items()}
    running |= {"CTranslate2": _ctranslate2(arguments.threads)} if find_spec("ctranslate2") else {}
    turns = [{name: measure() for name, measure in running.items()} for _ in range(arguments.rounds)]
    tables.header("milliseconds", *_COLUMNS)
    for name in running:
        tables.row(name, *(f"{1000 * seconds:.1f}" for seconds in np.median([turn[name] for turn in turns], 0)))


if __name__ == "__main__":
    main()
