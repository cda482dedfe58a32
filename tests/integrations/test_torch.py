"""The kernels on PyTorch's tensors. `.ci/integrations` runs this."""

import os

import numpy as np
import pytest

from octavo import kernels

pytestmark = pytest.mark.skipif(not os.environ.get("OCTAVO_INTEGRATIONS"), reason="run by .ci/integrations")


def test_a_layer_from_a_module():
    import torch

    torch.manual_seed(0)
    module, x, out = torch.nn.Linear(64, 32), torch.randn(5, 64), torch.zeros(5, 32)
    layer = kernels.Linear.from_float(module.weight.T, module.bias)
    result = layer(x, out=out)
    np.testing.assert_allclose(out, module(x).detach(), atol=0.03)  # Two roundings to 8 bits, of results near 1.
    assert np.shares_memory(result, out.numpy())
    with pytest.raises(TypeError, match="x must be a dense array on the CPU, of a dtype that NumPy has"):
        layer(x.bfloat16())
    with pytest.raises(ValueError, match="must not require a gradient"):
        layer(x, out=out.requires_grad_())
