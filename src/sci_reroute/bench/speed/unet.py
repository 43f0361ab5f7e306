"""A U-Net (Ronneberger et al. 2015) as a user would write it. ReRoute knows none of its classes."""

import torch
from torch import Tensor, nn


class UNet(nn.Module):
    """Three levels, each twice as wide as the one above, on a periodic grid."""

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.down = nn.ModuleList([_level(inputs, width), _level(width, 2 * width)])
        self.bottom = _level(2 * width, 4 * width)
        self.enlarge = nn.ModuleList([nn.ConvTranspose2d(2 * n, n, 2, 2) for n in (2 * width, width)])
        self.up = nn.ModuleList([_level(2 * n, n) for n in (2 * width, width)])
        self.last = nn.Conv2d(width, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for level in self.down:
            skips.append(level(x))
            x = nn.functional.avg_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for enlarge, level in zip(self.enlarge, self.up, strict=True):
            x = level(torch.cat([enlarge(x), skips.pop()], 1))
        return self.last(x)


def _level(inputs: int, outputs: int) -> nn.Module:
    first, second = (nn.Conv2d(n, outputs, 3, padding=1, padding_mode="circular") for n in (inputs, outputs))
    return nn.Sequential(first, nn.GELU(), second, nn.GELU())
