"""Where a model's time goes under Octavo, and how near each operator comes to its limit.

A node's limit is the longer of two times: its arithmetic at the core's peak, and its bytes at the bandwidth of a
working set of their size. Exponentials and divisions are not counted, so not every operator can reach it.
"""

import argparse
import json
import math
import statistics
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

import octavo
from bench.harness import limits, tables
from bench.harness.engines import Feed
from bench.models.applications import APPLICATIONS
from bench.models.catalog import recipe_named
from bench.models.exporting import built, name_of
from bench.models.folder import given_to_octavo
from bench.models.workloads import WORKLOADS
from octavo.analysis.engines import quiet_options

_ITEM_BYTES = {"float": 4, "int32": 4, "int64": 8, "float16": 2}


@dataclass(frozen=True)
class Node:
    operator: str
    shapes: str
    seconds: float
    limit: float


def _shapes(tensors: list[dict[str, list[int]]]) -> list[list[int]]:
    return [shape for tensor in tensors for shape in tensor.values()]


def _attention_products(given: dict[str, Any], inputs: list[list[int]], results: int, feed: Feed) -> float:
    keys: float = inputs[1][given["k_axes"][2]]
    lengths = feed.get("attention_mask", np.zeros(1)).sum(-1)
    if keys == lengths.sum():  # The batch is packed into one sequence, in which a token sees only its own text.
        keys = float(np.square(lengths).sum() / keys)
    return 2 * results * keys / (2 if given.get("causal") else 1)


def _arithmetic_seconds(node: onnx.NodeProto, event: dict[str, Any], feed: Feed, peaks: dict[str, float]) -> float:
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    inputs, outputs = _shapes(event["input_type_shape"]), _shapes(event["output_type_shape"])
    results, taps = math.prod(outputs[0]), math.prod(given.get("kernel", ()))
    arithmetic = "fp32" if node.op_type.startswith("Float") or given.get("float_activations") else "int8"
    products: float = 0
    match node.op_type:
        case "Linear" | "BlockLinear" | "FloatLinear":
            products = math.prod(inputs[0]) * sum(given["columns"])
        case "PointwiseConv" | "StackedLinear" | "StackedBlockLinear":
            products = results * given["depth"]
        case "Conv" | "BlockConv" | "ConvTranspose" | "FloatConv":
            products = results * taps * given["channels"] // given.get("groups", 1)
        case "DepthwiseConv":
            products = results * taps
        case "LSTM" | "GRU":
            products = math.prod(inputs[0]) * given["units"]
        case "MatMul":
            products = results * inputs[0][-1]
            arithmetic = "fp32" if "float" in event["input_type_shape"][0] else "int8"
        case "Attention":
            products = _attention_products(given, inputs, results, feed)
            arithmetic = "int16" if given.get("integer") else "fp32"
    return 2 * products / peaks[arithmetic]


def _bandwidth_seconds(event: dict[str, Any]) -> float:
    tensors = event["output_type_shape"] + ([] if event["op_name"] == "Gather" else event["input_type_shape"])
    size = sum(_ITEM_BYTES.get(kind, 1) * math.prod(shape) for tensor in tensors for kind, shape in tensor.items())
    return size / limits.bandwidth(size)


def profile(folder: Path, feed: Feed, threads: int, runs: int) -> list[Node]:
    model, quantizes = given_to_octavo(folder)
    with tempfile.TemporaryDirectory() as scratch:
        fast, options = Path(scratch, "fast.onnx"), octavo.register(quiet_options(threads))
        (octavo.quantize if quantizes else octavo.optimize)(model, fast)
        ours = {node.name: node for node in onnx.load(fast).graph.node if node.domain == "ai.octavo"}
        options.enable_profiling, options.profile_file_prefix = True, str(Path(scratch, "profile"))
        session = ort.InferenceSession(fast, options)
        looks = []
        for _ in range(runs):
            session.run(None, feed)
            looks.append(limits.peaks_now())
        peaks = {name: statistics.median(look[name] for look in looks) for name in looks[0]}
        events = defaultdict(list)
        for event in json.loads(Path(session.end_profiling()).read_text()):
            if event["name"].endswith("_kernel_time"):
                events[event["name"].removesuffix("_kernel_time")].append(event)
    nodes = []
    for name, calls in events.items():
        details, seconds = calls[0]["args"], statistics.median(call["dur"] for call in calls) / 1e6
        shapes = _shapes(details["input_type_shape"][:1] + details["output_type_shape"])
        limit = math.nan
        if name in ours:
            limit = max(_arithmetic_seconds(ours[name], details, feed, peaks), _bandwidth_seconds(details))
        operator = details["op_name"] + ("" if name in ours else " (onnxruntime)")
        nodes.append(Node(operator, " ".join("x".join(map(str, shape)) for shape in shapes), seconds, limit / threads))
    return nodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=recipe_named, help="default: both sets of workloads")
    parser.add_argument("--shapes", action="store_true", help="a row for each shape of each operator")
    parser.add_argument("--least", type=float, default=0.5, help="the smallest share that gets a row, in percent")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    tables.header("model", "operator", "nodes", "ms", "of the time", "of its limit")
    for recipe in arguments.names or (*WORKLOADS, *APPLICATIONS):
        folder, feed = built(recipe)
        groups = defaultdict(list)
        for node in profile(folder, feed, arguments.threads, arguments.runs):
            groups[f"{node.operator} {node.shapes}" if arguments.shapes else node.operator].append(node)
        sums = {label: np.sum([(n.seconds, n.limit) for n in nodes], axis=0) for label, nodes in groups.items()}
        total = sum(seconds for seconds, _ in sums.values())
        for label, (seconds, limit) in sorted(sums.items(), key=lambda item: -item[1][0]):
            if 100 * seconds >= arguments.least * total:
                reached = "" if math.isnan(limit) else f"{limit / seconds:.0%}"
                tables.row(
                    name_of(recipe),
                    label,
                    len(groups[label]),
                    f"{1e3 * seconds:.3f}",
                    f"{seconds / total:.0%}",
                    reached,
                )


if __name__ == "__main__":
    main()
