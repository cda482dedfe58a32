"""Draws the scores that `bench.models --json` wrote."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

_BARS = {
    "stock": ("onnxruntime", "#9aa5b1"),
    "openvino": ("OpenVINO", "#e0a458"),
    "octavo": ("Octavo", "#1f6f8b"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scores", type=Path)
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    results = json.loads(arguments.scores.read_text())
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 0.65 * len(results) + 0.8), layout="constrained")
    for index, (engine, (label, colour)) in enumerate(_BARS.items()):
        speeds = [
            scores["float"]["milliseconds"] / scores[engine]["milliseconds"] if engine in scores else 0
            for scores in results.values()
        ]
        bars = axes.barh(np.arange(len(results)) + 0.27 * (index - 1), speeds, 0.27, label=label, color=colour)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.set_yticks(range(len(results)), list(results))
    axes.invert_yaxis()
    axes.set_xlabel("speed, with the float model in onnxruntime as 1")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(arguments.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
