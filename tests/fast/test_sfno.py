"""The accelerated SFNOs against fme's own."""

import copy
from types import SimpleNamespace

import pytest
import torch
from fnos import distance

pytest.importorskip("fme")

from fme.ace.registry.sfno import SphericalFourierNeuralOperatorBuilder
from fme.ace.registry.stochastic_sfno import NoiseConditionedSFNOBuilder

from sci_reroute.ace.sfno import FastBlock, FastConditionedBlock
from sci_reroute.fast import accelerate, onednn, products, spectral

WIDTH = 8


def ace2(**options):
    options = {"operator_type": "dhconv"} | options
    return SphericalFourierNeuralOperatorBuilder(embed_dim=WIDTH, num_layers=2, **options)


def ace2s(**options):
    options = {"noise_type": "isotropic", "affine_norms": True} | options
    return NoiseConditionedSFNOBuilder(embed_dim=WIDTH, num_layers=2, noise_embed_dim=4, **options)


def build(builder, grid=(8, 16)):
    torch.manual_seed(0)
    net = builder.build(3, 2, SimpleNamespace(img_shape=grid, all_labels=set()))
    for parameter in net.parameters():
        # fme starts the spectral weights and the noise's so small that a wrong layer would pass.
        parameter.data.normal_(float(parameter.data.mean().round()), WIDTH**-0.5)
    return net, torch.randn(2, 3, *grid)


def run(module, x):
    torch.manual_seed(1)
    return module(x)


def with_gradients(module, x):
    x = x.clone().requires_grad_()
    y = run(module, x)
    module.zero_grad()
    (y * torch.randn_like(y)).sum().backward()
    return y.detach(), x.grad, *(parameter.grad for parameter in module.parameters())


def fast_blocks(module):
    return sum(isinstance(child, FastBlock | FastConditionedBlock) for child in module.modules())


def assert_same(net, fast, x):
    expected, found = with_gradients(net, x), with_gradients(fast, x)
    # A bias ahead of an instance norm has no gradient but rounding.
    floor = 1e-6 * max(tensor.norm() for tensor in expected[2:])
    assert distance(found[0], expected[0]) < 1e-5
    for ours, theirs in zip(found[1:], expected[1:], strict=True):
        assert (ours - theirs).norm() < 1e-5 * theirs.norm() + floor
    with torch.no_grad():
        assert distance(run(fast, x), expected[0]) < 1e-5
        assert distance(run(fast, x[:1]), run(net, x[:1])) < 1e-5


@pytest.mark.filterwarnings("ignore::UserWarning:torch")  # About how fme checkpoints.
@pytest.mark.parametrize(
    ("builder", "grid"),
    [
        (ace2(), (8, 16)),
        (ace2(data_grid="equiangular", activation_function="silu"), (9, 15)),
        (ace2(hard_thresholding_fraction=0.6, big_skip=False, encoder_layers=2), (12, 16)),
        (ace2(residual_filter_factor=2, checkpointing=3), (12, 8)),
        (ace2(normalization_layer="none"), (8, 16)),
        (ace2s(), (8, 16)),
        (ace2s(affine_norms=False, filter_residual=True, normalize_big_skip=True), (9, 18)),
        (ace2s(context_pos_embed_dim=2, pos_embed=False, noise_type="gaussian"), (8, 16)),
        (ace2s(global_layer_norm=True, data_grid="equiangular"), (8, 16)),
    ],
)
def test_outputs_and_gradients_agree(builder, grid):
    net, x = build(builder, grid)
    fast = accelerate(net)
    assert (fast_blocks(fast), fast_blocks(net)) == (2, 0)
    assert list(fast.state_dict()) == list(net.state_dict())
    assert accelerate(fast) is fast
    assert_same(net, fast, x)


@pytest.mark.parametrize(
    "builder",
    [
        ace2(operator_type="diagonal"),
        ace2(normalization_layer="layer_norm"),
        ace2(use_mlp=False),
        ace2(scale_factor=2),
        ace2s(lora_rank=2),
        ace2s(filter_num_groups=2),
        ace2s(spectral_ratio=0.5),
        ace2s(filter_preserves_global_mean=True),
    ],
)
def test_blocks_with_other_options_run_unchanged(builder):
    net, x = build(builder)
    fast = accelerate(net)
    assert fast_blocks(fast) == 0
    with torch.no_grad():
        assert distance(run(fast, x), run(net, x)) < 1e-5


@pytest.mark.parametrize("builder", [ace2(), ace2s()])
def test_half_precision_is_close_and_is_kept(builder):
    net, x = build(builder)
    half = accelerate(accelerate(net), "half")
    assert accelerate(half) is half
    expected, found = with_gradients(net, x), with_gradients(half, x)
    assert distance(found[1], expected[1]) < 0.1
    with torch.no_grad():
        y = run(copy.deepcopy(half), x)
    assert y.dtype == torch.float32
    assert 1e-5 < distance(y, expected[0]) < 5e-3


@pytest.mark.parametrize("builder", [ace2(), ace2(data_grid="equiangular"), ace2s()])
def test_the_products_of_a_large_network_compute_the_same(builder, monkeypatch):
    monkeypatch.setattr(onednn, "LEAST_MULTIPLICATIONS", 0)
    monkeypatch.setattr(spectral, "LEAST_VALUES_FOR_BANDS", 0)
    net, x = build(builder)
    assert_same(net, accelerate(net), x)


@pytest.mark.parametrize("builder", [ace2(), ace2s()])
def test_the_gpu_path_computes_the_same(builder, monkeypatch):
    monkeypatch.setattr(products, "_accumulates", lambda a: False)
    monkeypatch.setattr(products, "_has_tensor_cores", lambda a: True)
    before = torch.backends.cuda.matmul.fp32_precision
    net, x = build(builder)
    assert_same(net, accelerate(net), x)
    assert torch.backends.cuda.matmul.fp32_precision == before
