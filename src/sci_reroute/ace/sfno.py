"""The blocks of fme's two SFNOs as real matrix products. Importing this teaches them to `accelerate`.

The networks keep their own `forward`, noise and options. Only their blocks, encoders and decoders change.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from fme.ace.models.modulus import layers as ace2_layers
from fme.ace.models.modulus import s2convolutions as ace2_filters
from fme.ace.models.modulus import sfnonet as ace2
from fme.core.models.conditional_sfno import layers as ace2s_layers
from fme.core.models.conditional_sfno import s2convolutions as ace2s_filters
from fme.core.models.conditional_sfno import sfnonet as ace2s
from fme.core.models.conditional_sfno.lora import LoRAConv2d
from fme.sht_fix import InverseRealSHT, RealSHT
from torch import Tensor, nn

from sci_reroute.fast.pointwise import ACTIVATIONS, activate, channel_map, is_activation, is_float32
from sci_reroute.fast.spectral import SpectralLayer, sphere
from sci_reroute.fast.twins import NETWORKS, Precision, is_plain, register, twin
from sci_reroute.fast.weights import ArrangedWeights


class _FastBlock(nn.Module):
    """x -> r + MLP(norm(activation(filter(r) + skip(r)))), where r = norm(x)."""

    norm0: Any
    norm1: Any
    filter: Any
    inner_skip: Any
    mlp: Any
    precision: Precision
    _weights: ArrangedWeights
    _layers: dict[tuple[torch.device, torch.dtype], SpectralLayer]

    def forward(self, x: Tensor, *context: Any, **timer: Any) -> Tensor:
        conv = self.filter.filter
        if self.precision == "half":
            # Gradients would underflow in float16.
            dtype = torch.bfloat16 if torch.is_grad_enabled() else torch.float16
        elif is_float32(x):
            dtype = x.dtype
        else:
            return super().forward(x, *context, **timer)
        residual = self._normalise(self.norm0, x.float(), *context)
        field = skipped = residual.to(dtype)
        layer = self._layer(field)
        if self._filters_residual(conv):
            residual = skipped = layer.add_filtered(field, None, field.new_zeros(field.shape))
        y = channel_map(skipped, self.inner_skip.weight, self.inner_skip.bias + conv.bias.flatten(), True)
        y = layer.add_filtered(field, self._weights(conv.weight, self._arrange, dtype), y)
        y = activate(ACTIVATIONS[type(self.act_layer)], y)
        y = _run(self.mlp.fwd, self._normalise(self.norm1, y, *context).to(dtype))
        return y.float().add_(residual)

    def _layer(self, like: Tensor) -> SpectralLayer:
        key = like.device, like.dtype
        if key not in self._layers:
            forward, inverse = self.filter.filter.forward_transform, self.filter.filter.inverse_transform
            with torch.inference_mode(False):  # The matrices must serve training too.
                self._layers[key] = sphere(forward.weights, inverse.pct, forward.nlon, like)
        return self._layers[key]

    _normalise: Callable[..., Tensor]
    _arrange: Callable[[Tensor], Tensor]
    _filters_residual: Callable[[Any], bool]


class FastBlock(_FastBlock, ace2.FourierNeuralOperatorBlock):
    """A block of ACE2."""

    @staticmethod
    def _normalise(norm: Any, x: Tensor) -> Tensor:
        if isinstance(norm, nn.Identity):
            return x
        # One group for each channel is the instance norm, with a faster kernel.
        return F.group_norm(x, x.shape[1], norm.weight.to(x.dtype), norm.bias.to(x.dtype), norm.eps)

    @staticmethod
    def _arrange(weight: Tensor) -> Tensor:
        return weight.permute(2, 0, 3, 1)  # From (in, out, degree, 2).

    @staticmethod
    def _filters_residual(conv: Any) -> bool:
        return conv.scale_residual


class FastConditionedBlock(_FastBlock, ace2s.FourierNeuralOperatorBlock):
    """A block of ACE2S, whose norms take their scale and offset from a field of noise."""

    @staticmethod
    def _normalise(norm: Any, x: Tensor, context: Any) -> Tensor:
        if not _depends_on_noise_alone(norm):
            return norm(x.float(), context)
        noise, affine = context.noise.to(x.dtype), norm.norm
        centred = x - x.mean(1, keepdim=True, dtype=torch.float32)
        y = centred * torch.rsqrt((centred * centred).mean(1, keepdim=True) + affine.eps)
        if affine.weight is not None:
            y = (y * affine.weight.view(-1, 1, 1)).add_(affine.bias.view(-1, 1, 1))
        scale = channel_map(
            noise, norm.W_scale_2d.weight, norm.W_scale_2d.weight.new_ones(x.shape[1]), tf32=True
        )
        return channel_map(noise, norm.W_bias_2d.weight, None, tf32=True).addcmul_(y, scale)

    @staticmethod
    def _arrange(weight: Tensor) -> Tensor:
        return weight[0].permute(0, 2, 3, 1)  # From (1, degree, out, in, 2).

    @staticmethod
    def _filters_residual(conv: Any) -> bool:
        return conv._round_trip_residual


class FastSequential(nn.Sequential):
    """An encoder or a decoder. It stays in float32, so that a small change of an input survives."""

    def forward(self, x: Tensor) -> Tensor:
        return _run(self, x) if is_float32(x) and x.ndim == 4 else super().forward(x)


def _run(layers: Any, x: Tensor) -> Tensor:
    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            x = channel_map(x, layer.weight, layer.bias, tf32=True)
        else:
            x = activate(ACTIVATIONS[type(layer)], x)
    return x


def _depends_on_noise_alone(norm: Any) -> bool:
    return (
        is_plain(norm, ace2s_layers.ConditionalLayerNorm)
        and is_plain(norm.norm, ace2s_layers.ChannelLayerNorm)
        and norm.embed_dim_noise > 0
        and norm.embed_dim_scalar == norm.embed_dim_labels == norm.embed_dim_pos == 0
        and is_plain(norm.W_scale_2d, nn.Conv2d)
        and is_plain(norm.W_bias_2d, nn.Conv2d)
    )


def _is_conv(layer: Any) -> bool:
    return is_plain(layer, nn.Conv2d) or (is_plain(layer, LoRAConv2d) and layer.lora_rank == 0)


def _is_mlp(layers: Any) -> bool:
    return is_plain(layers, nn.Sequential) and all(_is_conv(a) or is_activation(a) for a in layers)


def _is_known(block: Any) -> bool:
    conv, mlp = block.filter.filter, getattr(block, "mlp", None)
    if is_plain(conv, ace2_filters.SpectralConvS2):
        norms = all(is_plain(norm, nn.InstanceNorm2d, nn.Identity) for norm in (block.norm0, block.norm1))
        usual = norms and conv.operator_type == "dhconv" and not conv.separable
    elif is_plain(conv, ace2s_filters.SpectralConvS2):
        extras = conv.lora_rank or conv.pre_proj or conv._preserve_global_mean
        usual = conv.num_groups == 1 and not extras
    else:
        return False
    forward, inverse = conv.forward_transform, conv.inverse_transform
    return (
        usual
        and type(conv.weight) is nn.Parameter
        and is_plain(block.filter, ace2.SpectralFilterLayer, ace2s.SpectralFilterLayer)
        and is_plain(forward, RealSHT)
        and is_plain(inverse, InverseRealSHT)
        and (forward.nlat, forward.nlon) == (inverse.nlat, inverse.nlon)
        and _is_conv(getattr(block, "inner_skip", None))
        and is_activation(getattr(block, "act_layer", None))
        and is_plain(mlp, ace2_layers.MLP, ace2s_layers.MLP)
        and _is_mlp(block.mlp.fwd)
        and block.mlp.checkpointing != 2
        and is_plain(block.drop_path, nn.Identity)
        and is_plain(getattr(block, "outer_skip", None), nn.Identity)
        and not block.concat_skip
    )


def _convert_block(block: Any, precision: Precision) -> nn.Module:
    if isinstance(block, _FastBlock):
        to_half = precision == "half" and block.precision != "half"
        if not to_half:
            return block
    elif not _is_known(block):
        return block
    kind = FastBlock if isinstance(block, ace2.FourierNeuralOperatorBlock) else FastConditionedBlock
    return twin(block, kind, precision=precision, _weights=ArrangedWeights(), _layers={})


def _convert_net(net: Any, precision: Precision) -> nn.Module:
    ends = [name for name in ("encoder", "decoder") if _is_mlp(getattr(net, name))]
    if not ends:
        return net
    fast = twin(net, type(net))
    for name in ends:
        setattr(fast, name, twin(getattr(net, name), FastSequential))
    return fast


for _family, _fast in ((ace2, FastBlock), (ace2s, FastConditionedBlock)):
    register(_family.FourierNeuralOperatorBlock, _convert_block)
    register(_fast, _convert_block)
    NETWORKS.add(_family.SphericalFourierNeuralOperatorNet)
    register(_family.SphericalFourierNeuralOperatorNet, _convert_net)
