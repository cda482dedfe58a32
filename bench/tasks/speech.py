"""Two recognizers and a synthesizer. The synthesizer's float model also speaks the recognizers' inputs."""

import json
import re
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.engines import Feed, stock
from bench.tasks import measures
from bench.tasks.measures import Agreement, Score
from bench.tasks.task import Feeds, Task
from bench.tasks.text import top_class

_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_WHISPER = "openai/whisper-tiny"
_RATE = 16000
_SCRIPT = (
    "The ferry left the harbor before dawn with mail and young apple trees.",
    "By noon the wind had turned, and the captain chose the longer passage.",
    "Nobody on board complained, because the cook had made soup.",
    "Our neighbor keeps bees behind the old school and sells their honey.",
    "Turn left after the bakery, then follow the canal until you see a tower.",
    "The doctor said that a short walk each morning would help his back.",
    "I forgot my umbrella at the library and came home completely wet.",
    "Most of the children had never seen snow before that winter.",
    "Please send the signed contract back by the end of next week.",
    "A heavy truck was blocking the narrow street outside the market.",
    "She plays the piano every evening while her father washes the dishes.",
)
_CALIBRATING = 3


def _phonemes(sentence: str) -> Feed:
    """With no random noise, so that a run can be repeated."""
    from huggingface_hub import hf_hub_download
    from piper.phoneme_ids import phonemes_to_ids
    from piper.phonemize_espeak import EspeakPhonemizer

    settings = json.loads(Path(hf_hub_download(_VOICE[0], f"{_VOICE[1]}.json")).read_bytes())
    (phonemes,) = EspeakPhonemizer().phonemize(settings["espeak"]["voice"], sentence)
    ids = phonemes_to_ids(phonemes, settings["phoneme_id_map"])
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}


def _sound(feed: Feed, outputs: list[np.ndarray]) -> np.ndarray:
    from scipy.signal import resample_poly

    return resample_poly(outputs[0].reshape(-1), _RATE, 22050).astype(np.float32)


@cache
def _spoken() -> list[np.ndarray]:
    from huggingface_hub import hf_hub_download

    speak = stock(Path(hf_hub_download(*_VOICE)))
    return [_sound(feed, speak(feed)) for feed in map(_phonemes, _SCRIPT)]


def _recordings() -> list[tuple[str, np.ndarray]]:
    """Three clean sentences, and then a quiet recording, a noisy one, and a long one of uneven level."""
    rng = np.random.default_rng(0)

    def record(gains: dict[int, float], noise: float = 1e-4) -> tuple[str, np.ndarray]:
        sound = np.concatenate([_spoken()[index] * gain for index, gain in gains.items()])
        return " ".join(_SCRIPT[index] for index in gains), (sound + rng.normal(0, noise, len(sound))).astype("f4")

    samples = [record({index: 1}) for index in range(_CALIBRATING)]
    return [*samples, record({3: 0.03, 4: 0.03}), record({5: 1, 6: 1}, 0.01), record({7: 1, 8: 0.2, 9: 0.05})]


def dictation(out: Path) -> Feeds:
    from transformers import Wav2Vec2ForCTC

    from bench.models.exporting import FirstOutput, export

    feeds = [{"input_values": ((sound - sound.mean()) / sound.std())[None]} for _, sound in _recordings()]
    model = FirstOutput(Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h"), "input_values")
    export(model, {"input_values": feeds[0]["input_values"][:, :_RATE]}, out, {"input_values": {1: "samples"}})
    return Feeds(feeds[:_CALIBRATING], feeds[_CALIBRATING:])


def transcription(out: Path) -> Feeds:
    """The graph starts at the power spectra, so it holds the mel filter bank. The decoder is fed the script."""
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    from bench.models.exporting import export

    processor = WhisperProcessor.from_pretrained(_WHISPER, language="en", task="transcribe")

    class FromSpectra(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = WhisperForConditionalGeneration.from_pretrained(_WHISPER)
            self.filters = torch.nn.Parameter(torch.from_numpy(processor.feature_extractor.mel_filters).float())

        def forward(self, power: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
            bands = (power @ self.filters).clamp(min=1e-10).log10().transpose(1, 2)
            features = (torch.maximum(bands, bands.max() - 8) + 4) / 4
            text = {"decoder_input_ids": tokens, "decoder_attention_mask": torch.ones_like(tokens)}
            return self.model(input_features=features, use_cache=False, **text)[0]

    feeds = []
    for text, sound in _recordings():
        padded = torch.from_numpy(np.pad(sound, (0, 30 * _RATE - len(sound))))
        spectra = torch.stft(padded, 400, 160, window=torch.hann_window(400), return_complex=True)[:, :-1]
        tokens = np.array([processor.tokenizer(f" {text}").input_ids[:-1]])
        feeds.append({"power": spectra.abs().square().T[None].contiguous().numpy(), "tokens": tokens})
    export(FromSpectra(), feeds[0], out, {"tokens": {1: "tokens"}})
    return Feeds(feeds[:_CALIBRATING], feeds[_CALIBRATING:])


def synthesis(out: Path) -> Feeds:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(*_VOICE), out / "float.onnx")
    feeds = [_phonemes(sentence) for sentence in _SCRIPT]
    return Feeds(feeds[:_CALIBRATING], feeds[_CALIBRATING:])


@cache
def _whisper() -> tuple[Any, Any]:
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    return WhisperProcessor.from_pretrained(_WHISPER), WhisperForConditionalGeneration.from_pretrained(_WHISPER)


def _word_errors(sounds: list[np.ndarray]) -> int:
    (processor, model), script, errors = _whisper(), _SCRIPT[_CALIBRATING:], 0
    for start in range(0, len(script), 4):  # Four sentences fit Whisper's window.
        sound = np.concatenate([np.pad(part, (0, _RATE // 4)) for part in sounds[start : start + 4]])
        features = processor(sound, sampling_rate=_RATE, return_tensors="pt").input_features
        (heard,) = processor.batch_decode(model.generate(features, language="en"), skip_special_tokens=True)
        texts = " ".join(script[start : start + 4]), heard
        errors += len(measures.edits(*(re.findall(r"[a-z']+", text.lower()) for text in texts)))
    return errors


class _Intelligibility:
    unit = "Whisper's word errors"

    def score(self, truth: list[Any], noisy: Callable[[], list[Any]], answers: list[Any]) -> Score:
        wanted, got = _word_errors(truth), _word_errors(answers)
        return Score(f"{got}, float {wanted}", got <= wanted)


TASKS = [
    Task(
        "dictation",
        "wav2vec2",
        dictation,
        lambda feed, outputs: measures.without_repeats(outputs[0][0]),
        Agreement("characters", measures.characters),
    ),
    Task("transcription", "Whisper-tiny", transcription, top_class, Agreement("tokens", measures.labels)),
    Task("synthesis", "Piper", synthesis, _sound, _Intelligibility()),
]
