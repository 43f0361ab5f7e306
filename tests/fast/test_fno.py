"""The accelerated FNO against neuraloperator's own."""

import pytest
import torch
import torch.nn.functional as F
from fnos import assert_same, derivatives, distance, make
from neuralop.models import TFNO

from sci_reroute.fast import accelerate


@pytest.mark.parametrize(
    ("modes", "grid", "options"),
    [
        ((14, 14), (32, 32), {"positional_embedding": None}),
        ((8,), (17,), {"fno_skip": "identity", "channel_mlp_skip": "linear"}),
        ((16,), (8,), {"use_channel_mlp": False}),
        ((5, 7), (9, 11), {"use_channel_mlp": False}),
        ((4, 5, 6), (7, 6, 5), {"fno_skip": "soft-gating", "channel_mlp_skip": None}),
        ((16, 16), (7, 8), {"fno_skip": None, "channel_mlp_skip": "identity"}),
        ((15, 16), (8, 7), {"non_linearity": F.silu}),
        ((4, 4), (1, 6), {"lifting_channel_ratio": 0}),
        ((4, 4), (8, 8), {"max_n_modes": (7, 6)}),
        ((6, 6), (10, 12), {"domain_padding": 0.25}),
        ((6, 6), (8, 8), {"preactivation": True, "stabilizer": "tanh"}),
        ((6, 6), (8, 8), {"channel_mlp_dropout": 0.3}),
    ],
)
def test_outputs_and_gradients_agree_with_no_fft(modes, grid, options, monkeypatch):
    net = make(modes, **options)
    fast, x = accelerate(net), torch.randn(3, 3, *grid)
    assert_same(net, fast, x)
    monkeypatch.delattr(torch.fft, "rfftn")
    fast(x)


@pytest.mark.parametrize(
    "options",
    [
        {"norm": "group_norm"},
        {"separable": True},
        {"resolution_scaling_factor": 2},
        {"complex_data": True},
        {"kind": TFNO, "rank": 0.5},
    ],
)
def test_other_options_keep_their_meaning(options):
    net = make(**options)
    dtype = torch.complex64 if net.complex_data else torch.float32
    assert_same(net, accelerate(net), torch.randn(2, 3, 8, 8, dtype=dtype))


def test_another_output_shape_and_another_grid():
    net = make()
    fast = accelerate(net)
    assert_same(net, fast, torch.randn(2, 3, 8, 8), output_shape=(12, 10))
    for grid in [(8, 8), (4, 4), (12, 9)]:
        assert_same(net, fast, torch.randn(1, 3, *grid))


def test_very_many_modes_are_left_to_the_fft(monkeypatch):
    net, x = make((256,)), torch.randn(1, 3, 256)
    fast = accelerate(net)
    assert_same(net, fast, x)
    monkeypatch.delattr(torch.fft, "rfftn")
    with pytest.raises(AttributeError, match="rfftn"):
        fast(x)


def test_a_wrong_input_gets_the_usual_error():
    with pytest.raises(RuntimeError, match="to have 5 channels, but got 6"):
        accelerate(make())(torch.randn(1, 4, 8, 8))


def test_a_sample_does_not_depend_on_the_others():
    fast, x = accelerate(make()), torch.randn(5, 3, 16, 16)
    others = x.clone()
    others[1:] = torch.nan
    with torch.no_grad():
        assert torch.equal(fast(others)[0], fast(x)[0])
        assert distance(fast(x[:1]), fast(x)[:1]) < 1e-6


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_tangents_second_derivatives_and_vmap():
    net = make()
    x, direction = torch.randn(2, 2, 3, 8, 8)
    fast = accelerate(net)
    for found, expected in zip(derivatives(fast, x, direction), derivatives(net, x, direction), strict=True):
        assert distance(found, expected) < 1e-5
    assert distance(torch.vmap(fast)(x[:, None])[:, 0], net(x)) < 1e-5


def test_training_can_follow_inference_mode():
    net = make()
    fast, x = accelerate(net), torch.randn(2, 3, 13, 14)
    with torch.inference_mode():
        fast(x)
    assert_same(net, fast, x)
