"""neuraloperator's layers as real matrix products. An FNO keeps its own `forward`, and calls these."""

from typing import Any

import torch
import torch.nn.functional as F
from neuralop.layers.channel_mlp import ChannelMLP
from neuralop.layers.fno_block import FNOBlocks
from neuralop.layers.skip_connections import Flattened1dConv, SoftGating
from neuralop.layers.spectral_convolution import SpectralConv
from neuralop.models import FNO
from torch import Tensor, nn

from sci_reroute.fast.pointwise import activate, channel_map, is_float32
from sci_reroute.fast.products import reshaped
from sci_reroute.fast.spectral import SpectralLayer, plane, plane_operations
from sci_reroute.fast.twins import FUSABLE, NARROW, NETWORKS, Precision, is_plain, register, twin
from sci_reroute.fast.weights import ArrangedWeights

# A matrix costs more for each mode that it keeps, and an FFT does not. Past this the FFT wins.
MOST_OPERATIONS = 200
# A wider FNO is mostly dense products, which the CPU's fused kernels repeat in the backward pass.
WIDEST_FUSED = 64

_layers: dict[tuple[Any, ...], tuple[SpectralLayer, tuple[int, ...]] | None] = {}


class FastChannelMLP(ChannelMLP):
    """A ChannelMLP whose convolutions are matrix products."""

    def forward(self, x: Tensor) -> Tensor:
        first, *others = self.fcs
        if not is_ordinary(x, self.in_channels, first.weight):
            return super().forward(x)
        y = channel_map(x.flatten(2), first.weight, first.bias)
        for layer in others:
            y = channel_map(activate(self.non_linearity, y), layer.weight, layer.bias)
        return reshaped(y, (x.shape[0], -1, *x.shape[2:]))


class FastSpectralConv(SpectralConv):
    """A SpectralConv whose Fourier transforms are matrix products."""

    _weights: ArrangedWeights

    def forward(self, x: Tensor, output_shape: Any = None) -> Tensor:
        if output_shape is None and (prepared := self.prepare(x)):
            layer, weights = prepared
            return layer.add_filtered(x, weights, self.bias_like(x))
        return super().forward(x, output_shape)

    def prepare(self, x: Tensor) -> tuple[SpectralLayer, Tensor] | None:
        """The matrices and weights for this input, or None if it is better left to neuraloperator."""
        known = self.layer_for(x)
        return known and (known[0], self._weights(self.weight.tensor, _arrange, x.dtype, *known[1]))

    def layer_for(self, x: Tensor) -> tuple[SpectralLayer, tuple[int, ...]] | None:
        """Those matrices, and how many modes they keep on each axis."""
        if x.ndim != self.order + 2 or not is_ordinary(x, self.in_channels, self.weight.tensor):
            return None
        grid = tuple(x.shape[2:])
        key = grid, tuple(self.n_modes), x.device
        if key not in _layers:
            kept = tuple(map(min, (*grid[:-1], grid[-1] // 2 + 1), self.n_modes))
            pays = plane_operations(grid, kept) <= MOST_OPERATIONS
            with torch.inference_mode(False):  # The matrices must serve training too.
                _layers[key] = (plane(grid, kept, x), kept) if pays else None
        return _layers[key]

    def bias_like(self, x: Tensor) -> Tensor:
        y = x.new_empty(x.shape[0], self.out_channels, *x.shape[2:])
        return y.zero_() if self.bias is None else y.copy_(self.bias)


class FastFNOBlocks(FNOBlocks):
    """FNOBlocks that add their skips and biases inside the matrix products."""

    def forward(self, x: Tensor, index: int = 0, output_shape: Any = None) -> Tensor:
        conv = self.convs[index]
        if output_shape is not None or not (prepared := conv.prepare(x)):
            return super().forward(x, index, output_shape)
        layer, weights = prepared
        skip = None if self.fno_skips is None else self.fno_skips[index]
        if isinstance(skip, Flattened1dConv):
            y = channel_map(x, skip.conv.weight, conv.bias)
        else:
            y = _add_skip(conv.bias_like(x), skip, x)
        y = layer.add_filtered(x, weights, y)
        inner = index < self.n_layers - 1
        if inner:
            y = activate(self.non_linearity, y)
        if self.use_channel_mlp:
            skip = None if self.channel_mlp_skips is None else self.channel_mlp_skips[index]
            y = _add_skip(self.channel_mlp[index](y), skip, x)
        return activate(self.non_linearity, y) if inner else y


class FusableFNOBlocks(FastFNOBlocks):
    """Blocks of the usual form, which a long job on a CPU hands to `sci_reroute.fast.cpu`."""


def is_fusable_mlp(mlp: Any) -> bool:
    usual = type(mlp) is FastChannelMLP and mlp.non_linearity is F.gelu
    return usual and all(layer.bias is not None for layer in mlp.fcs)


def kept_weights(weight: Tensor, *kept: int) -> Tensor:
    """From (in, out, *modes) to (in, out, *kept modes, 2). All axes but the last are centred."""
    last = weight.ndim - 1
    for axis, count in enumerate(kept, 2):
        if spare := weight.shape[axis] - count:
            weight = weight.narrow(axis, 0 if axis == last else spare // 2, count)
    return torch.view_as_real(weight)


def _arrange(weight: Tensor, *kept: int) -> Tensor:
    """(*kept modes reversed, in, 2, out)."""
    return kept_weights(weight, *kept).permute(*range(weight.ndim - 1, 1, -1), 0, weight.ndim, 1)


def _add_skip(temporary: Tensor, skip: nn.Module | None, x: Tensor) -> Tensor:
    if isinstance(skip, SoftGating):
        return temporary.addcmul_(skip.weight, x)
    if isinstance(skip, Flattened1dConv):
        return temporary.add_(channel_map(x, skip.conv.weight, None))
    return temporary if skip is None else temporary.add_(x)


def is_ordinary(x: Tensor, channels: int, weight: Tensor) -> bool:
    """Whether x is an ordinary input. Otherwise neuraloperator computes the answer, or the error."""
    single = weight.dtype in (torch.float32, torch.complex64)
    return single and is_float32(x) and x.ndim > 2 and x.shape[1] == channels


def _convert_mlp(mlp: ChannelMLP, precision: Precision) -> nn.Module:
    known = mlp.dropout is None and all(is_plain(layer, nn.Conv1d) for layer in mlp.fcs)
    return twin(mlp, FastChannelMLP) if known else mlp


def _convert_conv(conv: SpectralConv, precision: Precision) -> nn.Module:
    known = (
        type(conv.weight).__name__ == "DenseTensor"
        and not (conv.complex_data or conv.separable)
        and conv.resolution_scaling_factor is None
        and conv.fno_block_precision == "full"
        and all(count <= most for count, most in zip(conv.n_modes, conv.max_n_modes, strict=True))
    )
    return twin(conv, FastSpectralConv, _weights=ArrangedWeights()) if known else conv


def _convert_blocks(blocks: FNOBlocks, precision: Precision) -> nn.Module:
    skips = list(blocks.fno_skips or [])
    mlps = list(getattr(blocks, "channel_mlp", []))
    skips += getattr(blocks, "channel_mlp_skips", None) or []
    known = (
        not (blocks.norm or blocks.preactivation or blocks.stabilizer)
        and all(is_plain(conv, FastSpectralConv) for conv in blocks.convs)
        and all(is_plain(mlp, FastChannelMLP) for mlp in mlps)
        and all(map(_is_plain_skip, skips))
    )
    return twin(blocks, FusableFNOBlocks if _is_fusable(blocks) else FastFNOBlocks) if known else blocks


def _is_fusable(blocks: Any) -> bool:
    def are(kind: type, parts: Any) -> bool:
        return parts is not None and all(type(part) is kind for part in parts)

    usual_mlp = not blocks.use_channel_mlp or (
        are(SoftGating, blocks.channel_mlp_skips) and all(map(is_fusable_mlp, blocks.channel_mlp))
    )
    return (
        usual_mlp
        and blocks.non_linearity is F.gelu
        and blocks.in_channels == blocks.out_channels <= WIDEST_FUSED
        and are(Flattened1dConv, blocks.fno_skips)
        and all(conv.bias is not None for conv in blocks.convs)
    )


def _is_plain_skip(skip: Any) -> bool:
    if is_plain(skip, Flattened1dConv):
        return is_plain(skip.conv, nn.Conv1d) and skip.conv.bias is None
    return is_plain(skip, nn.Identity) or (is_plain(skip, SoftGating) and skip.bias is None)


NETWORKS.add(FNO)
FUSABLE.add(FusableFNOBlocks)
NARROW.update({FastChannelMLP, FastSpectralConv})
register(ChannelMLP, _convert_mlp)
register(SpectralConv, _convert_conv)
register(FNOBlocks, _convert_blocks)
