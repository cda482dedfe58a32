"""Network definitions for the workloads that have no downloadable weights.

Weights are random, so these measure speed and agreement with a reference, not task accuracy.
"""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class SpelledOutNorm(nn.Module):
    """Layer normalisation as tutorials write it: unbiased std, epsilon outside the root."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(1 + 0.1 * torch.randn(width))
        self.shift = nn.Parameter(0.1 * torch.randn(width))

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(-1, keepdim=True)
        return self.gain * centred / (x.std(-1, keepdim=True) + 1e-6) + self.shift


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.q, self.k, self.v, self.o = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.norm1, self.norm2 = SpelledOutNorm(width), SpelledOutNorm(width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        h = self.norm1(x)
        batch, tokens, width = h.shape
        q, k, v = (p(h).view(batch, tokens, self.heads, -1).transpose(1, 2) for p in (self.q, self.k, self.v))
        scores = (q @ k.transpose(-2, -1)) / math.sqrt(self.q.in_features // self.heads)
        context = scores.masked_fill(mask == 0, -1e9).softmax(-1) @ v
        x = x + self.o(context.transpose(1, 2).reshape(batch, tokens, width))
        return x + self.down(F.relu(self.up(self.norm2(x))))


class Encoder(nn.Module):
    """The base Transformer encoder: 75.7 MB in float32."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(512, 8, 2048) for _ in range(6))
        self.norm = SpelledOutNorm(512)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, mask)
        return self.norm(x)


def conv(
    cin: int,
    cout: int,
    k: int = 1,
    stride: int = 1,
    groups: int = 1,
    act: type[nn.Module] | None = None,
    dilation: int = 1,
) -> nn.Module:
    pad = dilation * (k // 2)
    layers = [nn.Conv2d(cin, cout, k, stride, pad, dilation, groups, bias=False), nn.BatchNorm2d(cout)]
    return nn.Sequential(*layers, *([act()] if act else []))


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = max(8, (channels // 4 + 4) // 8 * 8)
        self.squeeze, self.excite = nn.Conv2d(channels, narrow, 1), nn.Conv2d(narrow, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * F.hardsigmoid(self.excite(F.relu(self.squeeze(F.adaptive_avg_pool2d(x, 1)))))


class InvertedResidual(nn.Module):
    def __init__(
        self,
        cin: int,
        wide: int,
        cout: int,
        k: int,
        stride: int,
        act: type[nn.Module],
        gate: bool = False,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        self.skip = stride == 1 and cin == cout
        self.body = nn.Sequential(
            *([conv(cin, wide, act=act)] if wide != cin else []),
            conv(wide, wide, k, stride, wide, act, dilation),
            *([SqueezeExcite(wide)] if gate else []),
            conv(wide, cout),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.skip else self.body(x)


def mobilenet_v2() -> nn.Module:
    layers, cin = [conv(3, 32, 3, 2, act=nn.ReLU6)], 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expand, cout, repeats, stride in stages:
        for i in range(repeats):
            layers.append(InvertedResidual(cin, cin * expand, cout, 3, 1 if i else stride, nn.ReLU6))
            cin = cout
    head = [conv(320, 1280, act=nn.ReLU6), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)]
    return nn.Sequential(*layers, *head)


class HalfRecurrent(nn.Module):
    """A convolutional GRU over the upper half of the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.half_width = channels // 2
        self.gates = nn.Conv2d(channels, channels, 3, padding=1)
        self.candidate = nn.Conv2d(channels, channels // 2, 3, padding=1)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        kept, x = x.split(self.half_width, 1)
        reset, update = self.gates(torch.cat([x, state], 1)).sigmoid().split(self.half_width, 1)
        fresh = self.candidate(torch.cat([x, reset * state], 1)).tanh()
        state = (1 - update) * state + update * fresh
        return torch.cat([kept, state], 1), state


class Matting(nn.Module):
    """Video matting: a MobileNetV3 encoder and a recurrent decoder with four carried states."""

    def __init__(self) -> None:
        super().__init__()
        re, hs, block = nn.ReLU, nn.Hardswish, InvertedResidual
        self.stages = nn.ModuleList(
            [
                nn.Sequential(conv(3, 16, 3, 2, act=hs), block(16, 16, 16, 3, 1, re)),
                nn.Sequential(block(16, 64, 24, 3, 2, re), block(24, 72, 24, 3, 1, re)),
                nn.Sequential(
                    block(24, 72, 40, 5, 2, re, True), *(block(40, 120, 40, 5, 1, re, True) for _ in range(2))
                ),
                nn.Sequential(
                    block(40, 240, 80, 3, 2, hs),
                    block(80, 200, 80, 3, 1, hs),
                    block(80, 184, 80, 3, 1, hs),
                    block(80, 184, 80, 3, 1, hs),
                    block(80, 480, 112, 3, 1, hs, True),
                    block(112, 672, 112, 3, 1, hs, True),
                    block(112, 672, 160, 5, 1, hs, True, 2),
                    *(block(160, 960, 160, 5, 1, hs, True, 2) for _ in range(2)),
                    conv(160, 960, act=hs),
                ),
            ]
        )
        self.local, self.scene = conv(960, 128, act=re), nn.Conv2d(960, 128, 1, bias=False)
        self.merge = nn.ModuleList(conv(i, o, 3, act=re) for i, o in [(171, 80), (107, 40), (59, 32)])
        self.memory = nn.ModuleList(HalfRecurrent(c) for c in (128, 80, 40, 32))
        self.head = nn.Sequential(conv(35, 16, 3, act=re), conv(16, 16, 3, act=re), nn.Conv2d(16, 1, 1))

    @staticmethod
    def enlarge(x: Tensor, like: Tensor) -> Tensor:
        return F.interpolate(x, scale_factor=2.0, mode="bilinear")[:, :, : like.shape[2], : like.shape[3]]

    def forward(self, frame: Tensor, r1: Tensor, r2: Tensor, r3: Tensor, r4: Tensor) -> tuple[Tensor, ...]:
        features, frames, x = [], [frame], frame
        for stage in self.stages:
            features.append(x := stage(x))
        for _ in range(3):
            frames.append(F.avg_pool2d(frames[-1], 2, ceil_mode=True, count_include_pad=False))
        x = self.local(x) * self.scene(F.adaptive_avg_pool2d(x, 1)).sigmoid()
        x, r4 = self.memory[0](x, r4)
        states = [r4]
        for i, state in enumerate((r3, r2, r1)):
            skip = features[2 - i]
            x = self.merge[i](torch.cat([self.enlarge(x, skip), skip, frames[3 - i]], 1))
            x, state = self.memory[i + 1](x, state)
            states.insert(0, state)
        return self.head(torch.cat([self.enlarge(x, frame), frame], 1)).clamp(0, 1), *states


class UNet(nn.Module):
    """Segmentation with two 3x3 convolutions at each of four sizes."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def pair(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(conv(inputs, outputs, 3, act=nn.ReLU), conv(outputs, outputs, 3, act=nn.ReLU))

        self.down = nn.ModuleList(pair(*sizes) for sizes in itertools.pairwise((3, *widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(pair(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(x := block(F.max_pool2d(x, 2) if skips else x))
        for grow, block, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, grow(x)], 1))
        return self.head(x)


class RowProjection(nn.Module):
    """[batch, 1, 512] x [512, 1536]: a large batch of single rows."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(512, 1536)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x)


class Norms(nn.Module):
    """Group norms, which export as Reshape and InstanceNormalization: one huge row, and many short ones."""

    def __init__(self) -> None:
        super().__init__()
        self.whole, self.rows = nn.GroupNorm(1, 96), nn.GroupNorm(1, 96)
        for parameter in self.parameters():
            nn.init.normal_(parameter, 0.5, 0.3)

    def forward(self, long: Tensor, short: Tensor) -> tuple[Tensor, Tensor]:
        return F.gelu(self.whole(long)), F.gelu(self.rows(short))
