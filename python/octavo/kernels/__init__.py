"""Octavo's kernels on arrays.

They take NumPy's arrays and any others on the CPU that have DLPack, with any strides, and return NumPy's. A wrong dtype
raises TypeError and a wrong shape ValueError, each naming the argument. Calls release the GIL, and give the same bits
for any `threads`. Objects keep the kernels that OCTAVO_ISA allowed when they were made or unpickled.
"""

from octavo.kernels.attending import attention
from octavo.kernels.convolution import Conv
from octavo.kernels.linear import BlockLinear, FloatLinear, Linear
from octavo.kernels.norms import group_norm, layer_norm, rms_norm
from octavo.kernels.products import IntegerGemm, matmul, matmul_integer
from octavo.kernels.quantizing import dequantize, dynamic_quantize, quantize

__all__ = [
    "BlockLinear",
    "Conv",
    "FloatLinear",
    "IntegerGemm",
    "Linear",
    "attention",
    "dequantize",
    "dynamic_quantize",
    "group_norm",
    "layer_norm",
    "matmul",
    "matmul_integer",
    "quantize",
    "rms_norm",
]
