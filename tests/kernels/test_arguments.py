import numpy as np
import pytest

from octavo import kernels

W, X = np.ones((8, 5), np.int8), np.ones((3, 8), np.float32)
Q = np.ones((1, 2, 3, 4), np.float32)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "weight must be .* int8, not float32", lambda: kernels.Linear(X, 1.0)),
        (ValueError, r"weight must have shape \[K, N\]", lambda: kernels.Linear(W[0], 1.0)),
        (ValueError, "weight sums 70000", lambda: kernels.Linear(np.full((70000, 1), 127, np.int8), 1.0)),
        (ValueError, r"scale must be one value or have shape \[5\]", lambda: kernels.Linear(W, X[0])),
        (TypeError, "bias must be .* float32, not float64", lambda: kernels.Linear(W, 1.0, np.ones(5))),
        (ValueError, "zero_point is 200", lambda: kernels.Linear(W, 1.0, zero_point=200)),
        (ValueError, "activation must be", lambda: kernels.Linear(W, 1.0, activation="swish")),
        (TypeError, "x must be .* not list", lambda: kernels.Linear(W, 1.0)([1.0] * 8)),
        (ValueError, "x must have a last axis of 8", lambda: kernels.Linear(W, 1.0)(X.T)),
        (ValueError, "residual has shape", lambda: kernels.Linear(W, 1.0)(X, X)),
        (ValueError, "threads must be", lambda: kernels.Linear(W, 1.0)(X, threads=0)),
        (ValueError, "a must have a last axis of 8", lambda: kernels.matmul_integer(W, W)),
        (ValueError, "a_zero_point must be", lambda: kernels.matmul_integer(W.T, W, W[0, :2])),
        (ValueError, r"scale must have shape \[8\]", lambda: kernels.quantize(X, X[:, 0])),
        (TypeError, "zero_point must be .* int8, not uint8", lambda: kernels.dequantize(W, 1.0, np.uint8(1))),
        (ValueError, "a has shape .* b of shape", lambda: kernels.matmul(X, X)),
        (ValueError, r"gain must have shape \[8\]", lambda: kernels.layer_norm(X, X[:, 0])),
        (ValueError, "3 groups do not divide", lambda: kernels.group_norm(X, 3, X[0], X[0])),
        (ValueError, "shapes of q .* do not fit", lambda: kernels.attention(Q, Q, Q[:, :, :2])),
        (ValueError, "strides must be 2 numbers", lambda: kernels.Conv(W.reshape(2, 4, 5, 1), 1.0, strides=[0, 1])),
        (TypeError, "each of strides must be an integer", lambda: kernels.Conv(W[None], 1.0, strides=[1.5])),
        (TypeError, "strides must be a sequence of 1", lambda: kernels.Conv(W[None], 1.0, strides=2)),
        (ValueError, "x_zero_point needs", lambda: kernels.Conv(W[None], 1.0)(X[None], x_zero_point=3)),
        (TypeError, "axis must be an integer", lambda: kernels.quantize(X, 1.0, axis=2**70)),
        (ValueError, "q must have 4 axes", lambda: kernels.attention(Q[0], Q, Q)),
    ],
)
def test_errors_name_the_argument(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_unknown_isa(monkeypatch):
    monkeypatch.setenv("OCTAVO_ISA", "sse9")
    with pytest.raises(ValueError, match=r"OCTAVO_ISA must be one of portable, .* not 'sse9'"):
        kernels.quantize(X, 1.0)
