"""Each kernel beside its peers, with the share of the core's limit that it reaches. All are timed in turns."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import torch

from bench.harness import engines, limits, tables
from bench.models import passes
from octavo import kernels
from octavo.analysis import layers
from octavo.analysis.layers import Case

# Alone in a graph, these stay with onnxruntime, so they are called as a NumPy user would.
_DIRECT: dict[str, Callable[[np.ndarray], object]] = {
    "quantize": lambda x: kernels.quantize(x, 0.05, 128),
    "dequantize": lambda x: kernels.dequantize(x, 0.05, 128),
    "dynamic quantize": kernels.dynamic_quantize,
}


def all_cases() -> list[Case]:
    products = [(128, 512, 2048), (128, 1536, 384), (1024, 1024, 1024)]
    return [
        *(layers.integer_gemm(*shape) for shape in products),
        layers.dynamic_linear(128, 512, 2048),
        layers.dynamic_linear(1, 512, 2048),
        layers.float_gemm(1024, 1024, 1024),
        layers.float_gemm(128, 512, 2048),
        layers.block_linear(128, 2048, 2048),
        layers.block_linear(1, 4096, 4096),
        layers.block_linear(128, 2048, 2048, bits=8),
        layers.attention(12, 128, 32),
        layers.attention(8, 1024, 64),
        layers.conv((224, 224), 3, 64, 7, 2),
        layers.conv((56, 56), 64, 64, 3),
        layers.conv((14, 14), 256, 1024, 1),
        layers.conv((56, 56), 144, 144, 3, groups=144),
        layers.conv((4096,), 128, 128, 7, dilation=3),
        layers.conv_transpose((56, 56), 128, 64, 2, 2),
        *passes.passes(),
    ]


def in_torch(case: Case) -> Callable[[], object]:
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load_from_string(case.model).graph.initializer}
    left, right = torch.from_numpy(case.feed["x"]), torch.from_numpy(constants["w"].copy())
    if case.arithmetic == "fp32":
        return lambda: left @ right
    left = torch._make_per_tensor_quantized_tensor(left, 0.05, 128)
    packed = torch.ops.quantized.linear_prepack(torch._make_per_tensor_quantized_tensor(right.T.contiguous(), 0.01, 0))
    return partial(torch.ops.quantized.linear, left, packed, float(constants["ys"]), 128)


def measure(case: Case) -> tuple[dict[str, float], float]:
    """Billions of operations or bytes a second for each engine, and at the limit."""
    is_image = case.feed.get("x", np.empty(0)).dtype == np.uint8 and case.feed["x"].ndim > 2
    running = {
        "octavo": engines.ours(case.model),
        "stock": engines.stock(case.model),
        # Around an image operator on its own, OpenVINO converts the layout, so only its profiler is fair to it.
        "openvino": None if is_image else engines.openvino(case.model, case.feed),
    }
    calls: dict[str, Callable[[], object]] = {name: partial(run, case.feed) for name, run in running.items() if run}
    if case.name in _DIRECT:
        calls["octavo"] = partial(_DIRECT[case.name], case.feed["x"])
    profiled = None
    if is_image and case.arithmetic == "int8":
        calls["openvino"] = profiled = engines.openvino_convolution(passes.requantized(case.model), case.feed)
    if "GEMM" in case.name:
        calls["torch"] = in_torch(case)
    if case.arithmetic == "bytes":
        limit = limits.streamer(case.work)
    else:
        limit = partial(limits.PEAKS[case.arithmetic], limits.PEAK_ROUNDS)
    seconds = engines.median_seconds(calls | {"limit": limit}, rounds=15, turn_seconds=0.02)
    if profiled:
        seconds["openvino"] = profiled()
    return {name: case.work / seconds[name] / 1e9 for name in calls}, limit() / seconds["limit"] / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="only the kernels whose names contain one of these")
    words = parser.parse_args().words
    torch.set_num_threads(1)
    tables.header("kernel", "unit", "Octavo", "of the limit", "onnxruntime", "OpenVINO", "PyTorch")
    for case in all_cases():
        if any(word in case.name for word in words):
            rates, limit = measure(case)
            peers = (f"{rates[name]:.0f}" if name in rates else "" for name in ("stock", "openvino", "torch"))
            unit = "GB/s" if case.arithmetic == "bytes" else "GOP/s"
            tables.row(case.name, unit, f"{rates['octavo']:.0f}", f"{rates['octavo'] / limit:.0%}", *peers)


if __name__ == "__main__":
    main()
