"""Brings a model to the form that the first stage requires."""

import onnx_ir as ir
from onnx_ir.passes import common

from octavo.errors import ModelError
from octavo.rewrite.normalize.inline import inline_functions
from octavo.text import squeezed


def make_uniform(model: ir.Model) -> None:
    """Afterwards nodes are in order, local functions are inlined, and every value has a name of its own."""
    for imports in model.opset_imports, *(function.opset_imports for function in model.functions.values()):
        if "ai.onnx" in imports:
            imports.setdefault("", imports.pop("ai.onnx"))
    if model.ir_version < 4:
        # Back then every initializer had to be listed as an input, and was constant all the same.
        common.RemoveInitializersFromInputsPass()(model)
        model.ir_version = 4
    try:
        inline_functions(model)
        model.graph.sort()
    except ModelError:
        raise
    except ValueError as error:  # The nodes form a cycle.
        raise ModelError(squeezed(error)) from error
    common.NameFixPass()(model)
