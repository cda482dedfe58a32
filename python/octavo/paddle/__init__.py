"""Reads PaddlePaddle inference models as plain ONNX, without Paddle."""

from octavo.paddle.reader import is_paddle, read_paddle

__all__ = ["is_paddle", "read_paddle"]
