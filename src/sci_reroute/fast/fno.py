"""neuraloperator's FNO as real matrix products on a (*space, batch, channel) tensor."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from neuralop.layers.spectral_convolution import SpectralConv
from neuralop.models import FNO
from torch import Tensor, nn

from sci_reroute.fast.swapping import Precision, register, twin


@functools.lru_cache(maxsize=32)
def _matrices(grid: tuple[int, ...], kept: tuple[int, ...], device: torch.device) -> Any:
    analysis, synthesis = [], []
    with torch.inference_mode(False):
        for axis in reversed(range(len(grid))):
            n, k = grid[axis], kept[axis]
            points = torch.arange(n, dtype=torch.float64) * 2 * math.pi / n
            waves = torch.arange(k, dtype=torch.float64)
            if axis == len(grid) - 1:
                angle = torch.outer(waves, points)
                rows = torch.stack([angle.cos(), -angle.sin()], 1)
                twice = torch.where((waves == 0) | (2 * waves == n), 1, 2)
                a, s = rows.flatten(0, 1) / n, (rows * twice[:, None, None]).flatten(0, 1).T
            else:
                pair = []
                # neuraloperator shifts twice the same way, which lowers each wave by one on odd grids.
                for shift in (0, n % 2):
                    angle = torch.outer(waves - k // 2 - shift, points)
                    c, i = angle.cos(), angle.sin()
                    pair.append(torch.stack([torch.cat([c, i], 1), torch.cat([-i, c], 1)], 1).flatten(0, 1))
                a, s = pair[0] / n, pair[1].T
            analysis.append(a.float().contiguous().to(device))
            synthesis.append(s.float().contiguous().to(device))
    return analysis, synthesis


def _spectral(conv: Any, x: Tensor, grid: tuple[int, ...]) -> Tensor:
    batch, width = x.shape[-2:]
    weight = conv.weight.to_tensor()
    for axis, n in enumerate(grid):
        last = axis == len(grid) - 1
        kept = min(n // 2 + 1 if last else n, conv.n_modes[axis])
        weight = weight.narrow(2 + axis, 0 if last else (weight.shape[2 + axis] - kept) // 2, kept)
    analysis, synthesis = _matrices(grid, tuple(weight.shape[2:]), x.device)
    weight = weight.permute(*range(weight.ndim - 1, 1, -1), 0, 1).reshape(-1, width, width)
    re, im = weight.real, weight.imag
    block = torch.cat([torch.cat([re, im], 2), torch.cat([-im, re], 2)], 1)
    shape, groups = x.shape, [1]
    for a in analysis:
        x = torch.bmm(a.expand(groups[-1], -1, -1), x.view(groups[-1], a.shape[1], -1))
        groups.append(groups[-1] * a.shape[0] // 2)
    x = x.view(-1, 2, batch, width).transpose(1, 2).reshape(-1, batch, 2 * width)
    x = torch.bmm(x, block).view(-1, batch, 2, width).transpose(1, 2).contiguous()
    for s, g in zip(synthesis[::-1], groups[-2::-1], strict=True):
        x = torch.bmm(s.expand(g, -1, -1), x.view(g, s.shape[1], -1))
    return x.view(shape)


def _mlp(mlp: Any, x: Tensor) -> Tensor:
    for i, fc in enumerate(mlp.fcs):
        x = F.linear(mlp.non_linearity(x) if i else x, fc.weight[..., 0], fc.bias)
    return x


def _add_skip(skip: Any, y: Tensor, x: Tensor) -> Tensor:
    if isinstance(skip, nn.Identity):
        return y + x
    if hasattr(skip, "conv"):
        return torch.addmm(y.flatten(0, -2), x.flatten(0, -2), skip.conv.weight[..., 0].T).view(y.shape)
    return torch.addcmul(y, x, skip.weight.flatten())


class FastFNO(FNO):
    """An FNO that evaluates its own weights as real matrix products."""

    def forward(self, x: Tensor, output_shape: Any = None, **kwargs: Any) -> Tensor:
        if output_shape is not None or kwargs or x.dtype != torch.float32 or x.ndim != self.n_dim + 2:
            return super().forward(x, output_shape, **kwargs)
        if self.positional_embedding is not None:
            x = self.positional_embedding(x)
        grid, blocks = tuple(x.shape[2:]), self.fno_blocks
        x = _mlp(self.lifting, x.permute(*range(x.ndim - 1, 1, -1), 0, 1).contiguous())
        for i, conv in enumerate(blocks.convs):
            y = _spectral(conv, x, grid) + conv.bias.flatten()
            if blocks.fno_skips is not None:
                y = _add_skip(blocks.fno_skips[i], y, x)
            if i < self.n_layers - 1:
                y = blocks.non_linearity(y)
            if blocks.use_channel_mlp:
                y = _mlp(blocks.channel_mlp[i], y)
                if blocks.channel_mlp_skips is not None:
                    y = _add_skip(blocks.channel_mlp_skips[i], y, x)
            x = blocks.non_linearity(y) if i < self.n_layers - 1 else y
        return _mlp(self.projection, x).permute(-2, -1, *range(x.ndim - 3, -1, -1)).contiguous()


def _convert(net: Any, precision: Precision) -> nn.Module:
    blocks = net.fno_blocks
    known = (
        net.domain_padding is None
        and net.non_linearity in (F.gelu, F.relu, F.silu, F.tanh, torch.tanh)
        and not (blocks.norm or blocks.complex_data or blocks.preactivation or blocks.separable)
        and not (blocks.stabilizer or blocks.resolution_scaling_factor or blocks.channel_mlp_dropout)
        and blocks.fno_block_precision == "full"
        and all(type(conv) is SpectralConv for conv in blocks.convs)
    )
    return twin(net, FastFNO) if known else net


register(FNO, _convert)
