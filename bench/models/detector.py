"""A one-stage detector with the layer shapes of YOLOv8n, and random weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def unit(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class Pair(nn.Module):
    def __init__(self, width: int, middle: int, residual: bool) -> None:
        super().__init__()
        self.body, self.residual = nn.Sequential(unit(width, middle, 3), unit(middle, width, 3)), residual

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.residual else self.body(x)


class Stage(nn.Module):
    """Splits in two, runs blocks on the second half, and joins every intermediate result."""

    def __init__(self, inputs: int, outputs: int, half: int, blocks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.first, self.blocks = unit(inputs, 2 * half), nn.ModuleList(blocks)
        self.last = unit((2 + len(blocks)) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).split(self.first[0].out_channels // 2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Pools(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = unit(256, 128), unit(512, 256)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    def __init__(self, side: int = 640) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> Stage:
            half = outputs // 2
            return Stage(inputs, outputs, half, [Pair(half, half, residual) for _ in range(depth)])

        def classes(width: int) -> nn.Module:
            return nn.Sequential(unit(width, 80, 3), unit(80, 80, 3), nn.Conv2d(80, 80, 1))

        stem = unit(3, 16, 3, 2), unit(16, 32, 3, 2), stage(32, 32, 1, True)
        self.to8 = nn.Sequential(*stem, unit(32, 64, 3, 2), stage(64, 64, 2, True))
        self.to16 = nn.Sequential(unit(64, 128, 3, 2), stage(128, 128, 2, True))
        self.to32 = nn.Sequential(unit(128, 256, 3, 2), stage(256, 256, 1, True), Pools())
        self.up16, self.up8 = stage(384, 128), stage(192, 64)
        self.shrink8, self.down16 = unit(64, 64, 3, 2), stage(192, 128)
        self.shrink16, self.down32 = unit(128, 128, 3, 2), stage(384, 256)
        widths = 64, 128, 256
        self.boxes = nn.ModuleList(nn.Sequential(unit(w, 64, 3), unit(64, 64, 3), nn.Conv2d(64, 64, 1)) for w in widths)
        self.classes = nn.ModuleList(classes(w) for w in widths)
        self.expect = nn.Conv2d(16, 1, 1, bias=False)
        self.expect.weight.data = torch.arange(16.0).view(1, 16, 1, 1)
        cells = [(x + 0.5, y + 0.5, s) for s in (8, 16, 32) for y in range(side // s) for x in range(side // s)]
        self.centres, self.strides = (t.contiguous() for t in torch.tensor(cells).T[None].split([2, 1], 1))

    def forward(self, image: Tensor) -> Tensor:
        def grow(x: Tensor) -> Tensor:
            return nn.functional.interpolate(x, scale_factor=2.0)

        at32 = self.to32(at16 := self.to16(at8 := self.to8(image)))
        at16 = self.up16(torch.cat([grow(at32), at16], 1))
        at8 = self.up8(torch.cat([grow(at16), at8], 1))
        at16 = self.down16(torch.cat([self.shrink8(at8), at16], 1))
        at32 = self.down32(torch.cat([self.shrink16(at16), at32], 1))
        heads = zip((at8, at16, at32), self.boxes, self.classes, strict=True)
        levels = [torch.cat([box(x), kind(x)], 1).view(len(image), 144, -1) for x, box, kind in heads]
        bins, logits = torch.cat(levels, 2).split([64, 80], 1)
        reach = self.expect(bins.view(len(image), 4, 16, -1).transpose(1, 2).softmax(1)).view(len(image), 4, -1)
        low, high = self.centres - reach[:, :2], self.centres + reach[:, 2:]
        return torch.cat([torch.cat([(low + high) / 2, high - low], 1) * self.strides, logits.sigmoid()], 1)
