"""Puts the scores that `bench.models --all --json` wrote into the manual: the tables, the headline and the chart."""

import argparse
import json
import statistics
import textwrap
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from bench.harness.scoring import HEADINGS, Score, lead, rival

ROOT = Path(__file__).parents[1]

# The quantized workloads by family, each with its name in the chart.
FAMILIES = {
    "Text encoders and rerankers": {
        "encoder-dynamic": "Transformer encoder, dynamic",
        "minilm-dynamic": "MiniLM, dynamic",
        "minilm-weight-only": "MiniLM, weight-only",
        "deberta-dynamic": "DeBERTa, dynamic",
        "reranker-padded": "Reranker on a padded batch",
    },
    "Speech encoders": {"whisper-encoder": "Whisper's encoder, dynamic"},
    "Image classifiers": {
        "resnet50-qdq": "ResNet-50, static",
        "resnet50-dynamic": "ResNet-50, dynamic",
        "mobilenetv2-qdq": "MobileNetV2, static",
    },
    "Detectors and segmenters": {
        "yolo-qdq": "YOLO, static",
        "yolo-weighted": "YOLO, static convolutions only",
        "unet-qdq": "U-Net, static",
        "matting-qdq": "Video matting, static",
        "ocr-finder-qdq": "OCR detector, static",
    },
    "Text recognizers, quantized by Octavo": {"ocr-reader-own": "OCR recognizer", "lstm-reader-own": "LSTM recognizer"},
}
LABELS = {name: label for family in FAMILIES.values() for name, label in family.items()}

Results = dict[str, dict[str, Score]]


def over_stock(scores: dict[str, Score], engine: str = "octavo") -> float:
    return scores["stock"].milliseconds / scores[engine].milliseconds


def table(headings: list[str], rows: list[list[str]]) -> str:
    first, *rest = ("| " + " | ".join(cells) + " |" for cells in (headings, *rows))
    return "\n".join([first, "|" + "---|" * len(headings), *rest])


def span(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{value:.1f}" for value in (min(values), max(values))))


def speed_table(results: Results) -> str:
    def row(name: str, scores: dict[str, Score]) -> list[str]:
        times = [f"{scores[engine].milliseconds:.1f}" if engine in scores else "fails" for engine in HEADINGS]
        return [f"`{name}`", *times, f"{over_stock(scores):.2f}", f"{lead(scores):.2f}", HEADINGS[rival(scores)]]

    headings = ["model", *HEADINGS.values(), "speed over stock", "speed over the rival", "rival"]
    return table(headings, [row(name, scores) for name, scores in results.items()])


def accuracy_table(results: Results) -> str:
    def row(name: str, scores: dict[str, Score]) -> list[str]:
        return [f"`{name}`", *(f"{scores[engine].decibels:.1f}" if engine in scores else "fails" for engine in engines)]

    engines = "stock", "openvino", "octavo"
    rows = [row(name, scores) for name, scores in results.items() if name in LABELS]
    return table(["model", *(HEADINGS[engine] for engine in engines)], rows)


def family_table(results: Results) -> str:
    def row(family: str, members: list[dict[str, Score]]) -> list[str]:
        over_float = [over_stock(scores) / over_stock(scores, "float") for scores in members]
        return [family, str(len(members)), span(list(map(over_stock, members))), span(over_float)]

    rows = [row(family, [results[name] for name in names]) for family, names in FAMILIES.items()]
    return table(["family", "models timed", "times as fast as stock", "times as fast as the float model"], rows)


def passages(results: Results, setting: dict[str, Any]) -> dict[str, dict[str, str]]:
    """By page, and by the name of the comment that each follows."""
    speedups = [over_stock(results[name]) for name in LABELS]
    threads = "one thread" if setting["threads"] == 1 else f"{setting['threads']} threads"
    machine = f"{threads} of an {setting['cpu']}"
    headline = (
        f"On {len(speedups)} quantized models, Octavo is {span(speedups)} times as fast as plain onnxruntime, with a "
        f"median of {statistics.median(speedups):.1f} ([measured](docs/performance.md) on {machine})."
    )
    method = (
        f"Milliseconds on {machine}, with the `{setting['isa']}` kernels, onnxruntime {setting['onnxruntime']} and "
        f"OpenVINO {setting['openvino']}."
    )
    return {
        "README.md": {"headline": textwrap.fill(headline, 120)},
        "docs/guide.md": {"families": family_table(results)},
        "docs/performance.md": {
            "speed": f"{textwrap.fill(method, 120)}\n\n{speed_table(results)}",
            "accuracy": accuracy_table(results),
        },
    }


def draw(results: Results, picture: Path) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "octavo"}
    names = sorted(LABELS, key=lambda name: over_stock(results[name]))
    figure, axes = plt.subplots(figsize=(8, 0.19 * len(names) + 0.6), layout="constrained")
    bars = axes.barh([LABELS[name] for name in names], [over_stock(results[name]) for name in names], color="#1f6f8b")
    axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=9)
    axes.axvline(1, color="#9aa5b1", linestyle="--")
    axes.set_xlabel("Octavo's speed, with plain onnxruntime on the same model as 1")
    axes.margins(y=0.01)
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scores", type=Path)
    parser.add_argument("--cpu", help="its name, since a virtual machine may hide the generation")
    arguments = parser.parse_args()
    saved = json.loads(arguments.scores.read_text(encoding="utf-8"))
    saved["setting"]["cpu"] = arguments.cpu or saved["setting"]["cpu"]
    results = {name: {engine: Score(**x) for engine, x in scores.items()} for name, scores in saved["models"].items()}
    if missing := LABELS.keys() - results.keys():
        parser.error(f"expected scores for {', '.join(sorted(missing))} too")
    for page, texts in passages(results, saved["setting"]).items():
        content = (ROOT / page).read_text(encoding="utf-8")
        for name, text in texts.items():
            before, rest = content.split(f"<!-- {name} -->\n")
            content = f"{before}<!-- {name} -->\n{text}\n{rest[rest.index('<!-- end -->') :]}"
        (ROOT / page).write_text(content, encoding="utf-8")
    draw(results, ROOT / "docs/speed.svg")


if __name__ == "__main__":
    main()
