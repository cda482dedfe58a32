"""Reads PaddlePaddle inference models as plain ONNX, without Paddle."""

from octavo.paddle.reader import read_paddle

__all__ = ["read_paddle"]
