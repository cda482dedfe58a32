"""What a user can change, for each kind of reason that keeps a node out of Octavo's integers."""

_QUANTIZE = "quantize the float model with this node included, and check the cost with 'octavo compare'"
_REQUANTIZE = "quantize the float model again, with 8-bit weights per channel and 8-bit activations per tensor"

# The first entry with a phrase that is in the reason applies.
_BY_PHRASE = (
    (("strict",), "leave out strict, which lets Octavo quantize the activations"),
    (("opset",), "export the model with opset 13 or later"),
    (("two activations",), "nothing: it has no weight to quantize"),
    (("axes", "rank", "shape"), "export the model with the shapes of its inputs declared"),
    (("not constant", "not a constant", "overrid"), "store its weight as an initializer that is not a graph input"),
    (("float16", "float32", "double"), "export the model in float32, then quantize it"),
    (("does not quantize", "not quantized", "is float", "are float"), _QUANTIZE),
    (("no operator",), "nothing, unless it takes much of the time; then export it as MatMul, Gemm or Conv"),
)


def advise(operator: str, reason: str) -> str:
    if not reason:
        return ""
    if operator == "Attention" and "does not quantize" in reason:
        return "nothing: it multiplies activations, which have no weight to quantize"
    return next((advice for phrases, advice in _BY_PHRASE if any(part in reason for part in phrases)), _REQUANTIZE)
