"""What a user can change, for each kind of reason that keeps a node out of Octavo's integers."""

_QUANTIZE = "quantize the float model with this node included, and check the cost with 'octavo compare'"
_REQUANTIZE = "quantize the float model again, with 8-bit weights per channel and 8-bit activations per tensor"

# The first entry with a phrase that is in the reason applies.
_BY_PHRASE = (
    (("strict",), "leave out strict, which lets Octavo quantize the activations"),
    (("its input is float",), "quantize its activations too, with 'octavo quantize --samples' on the float model"),
    (
        ("spatial axes", "padding", "dilation", "axes, and Octavo"),
        "nothing: onnxruntime computes it as it would without Octavo",
    ),
    (("opset",), "export the model with opset 13 or later"),
    (("two activations",), "nothing: it has no weight to quantize"),
    (("overflow",), "split the product along the axis that is summed, or quantize with reduce_range"),
    (("fewer than two axes",), "export the model with the shapes of its inputs declared, each with a batch axis"),
    (("one matrix", "more axes"), "export the weight as one two-dimensional matrix"),
    (("not constant",), "store weights, scales and zero points as initializers that are not graph inputs"),
    (("float32",), "export the model in float32, then quantize it"),
    (("does not quantize", "not quantized", "not a quantized"), _QUANTIZE),
    (("no operator",), "nothing if it is in int8 or takes little time; otherwise export it as plain MatMul or Gemm"),
)


def advise(operator: str, reason: str) -> str:
    if not reason:
        return ""
    if operator == "Attention" and "does not quantize" in reason:
        return "nothing: it multiplies activations, which have no weight to quantize"
    return next((advice for phrases, advice in _BY_PHRASE if any(part in reason for part in phrases)), _REQUANTIZE)
