"""Why a node stays out of Octavo's integers, and what its user can do about that."""

from dataclasses import dataclass
from enum import StrEnum

import onnx_ir as ir

from octavo.graph.annotations import Annotation


class Remedy(StrEnum):
    """Each completes the sentence "What to change: ..."."""

    NONE = "nothing can be done; onnxruntime computes it as it would without Octavo"
    NONE_NEEDED = "nothing; it costs no time in a run"
    NO_WEIGHT = "nothing; it multiplies activations, and has no weight to quantize"
    FOLLOWS_PROJECTIONS = "nothing here; it computes in integers once those products do"
    QUANTIZE = "run 'octavo quantize' on the float model, and check the cost with 'octavo compare'"
    QUANTIZE_ACTIVATIONS = "quantize its activations too, with 'octavo quantize --samples' on the float model"
    REQUANTIZE = "quantize the float model again, with 8-bit weights per channel and 8-bit activations per tensor"
    REQUANTIZE_BLOCKS = "quantize the float model again, with 'octavo quantize --bits 4'"
    RECALIBRATE = "quantize the float model again, with finite weights and samples like the real inputs"
    DROP_STRICT = "leave out strict, which lets Octavo quantize the activations"
    ALLOW_ROUNDING = "ask for accuracy level 4, which lets Octavo round the activations to 8 bits"
    KEEP_FLOATS = "nothing; rounding its activations could change the model's answers"
    STORE_CONSTANTS = "store weights, biases, scales and zero points as initializers that are not graph inputs"
    DECLARE_SHAPES = "export the model with the shapes of its inputs declared, each with a batch axis"
    EXPORT_FLOAT32 = "export the model in float32, then quantize it"
    EXPORT_NEWER_OPSET = "export the model with opset 13 or later"
    EXPORT_MATRIX = "export the weight as one two-dimensional matrix"
    EXPORT_MATMUL = "export it as MatMul or Gemm"
    EXPORT_PADS = "export it with explicit pads"
    EXPORT_UNFUSED = "use the model as it was exported, before an optimizer fused its nodes"
    SPLIT_SUM = "split the product along the axis that is summed, or quantize with reduce_range"
    SORT_BY_LENGTH = "batch texts of like length, so that there is little padding"
    FIX_MODEL = "export the model again; this node contradicts itself, and onnxruntime may refuse it too"
    UPGRADE = "upgrade Octavo and onnx; if that does not help, nothing can be done"


@dataclass(frozen=True)
class Reason:
    text: str
    remedy: Remedy
    is_hazard: bool = False  # Whether onnxruntime's own integer fusion of the node would give a wrong answer.


NOT_FLOAT = Reason("it computes in neither float32 nor float16", Remedy.EXPORT_FLOAT32)

REASON = Annotation[ir.Node, Reason | None]("reason", None)


def refuse(node: ir.Node, reason: Reason) -> bool:
    """Records why a node is left as it is; the first reason stands. Returns False, like a rule that changed nothing."""
    REASON[node] = REASON[node] or reason
    return False
