"""What `accelerate` promises about the module that it returns, and about the one that it was given."""

import copy
import pickle

import pytest
import torch
from neuralop.models import FNO
from torch import nn

from sci_reroute.errors import ReRouteError
from sci_reroute.fast import accelerate


@pytest.fixture
def model():
    torch.manual_seed(0)
    net = FNO(n_modes=(4, 4), in_channels=2, out_channels=2, hidden_channels=4, n_layers=1)
    return nn.Sequential(nn.Sequential(net, nn.BatchNorm2d(2)), nn.Tanh())


@pytest.fixture
def x():
    return torch.randn(2, 2, 8, 8, generator=torch.Generator().manual_seed(1))


def classes(module):
    return [type(child) for child in module.modules()]


def test_it_shares_weights_and_buffers_and_leaves_the_original_alone(model):
    before = classes(model)
    fast = accelerate(model)
    assert classes(model) == before != classes(fast)
    assert list(fast.state_dict()) == list(model.state_dict())
    ours, theirs = ([*module.parameters(), *module.buffers()] for module in (fast, model))
    assert list(map(id, ours)) == list(map(id, theirs))


def test_it_returns_the_same_object_when_there_is_nothing_to_do(model):
    plain, fast = nn.Sequential(nn.Conv1d(2, 2, 1), nn.GELU()), accelerate(model)
    assert accelerate(plain) is plain
    assert accelerate(fast) is fast


def test_a_network_that_is_used_twice_stays_one_network(model):
    first, second = accelerate(nn.Sequential(model, model))
    assert first is second


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
@torch.no_grad()
def test_a_copy_has_weights_of_its_own(model, x, clone):
    fast = accelerate(model)
    expected = fast(x)
    other = clone(fast)
    assert torch.equal(other(x), expected)
    other[0][0].fno_blocks.convs[0].weight.tensor.mul_(3)
    assert not torch.allclose(other(x), expected)
    assert torch.equal(fast(x), expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda holder: holder.tensor.mul_(2),
        lambda holder: holder.tensor.data.neg_(),
        lambda holder: holder.tensor.data[1, 2, 2, 1].add_(1j),
        lambda holder: setattr(holder, "tensor", nn.Parameter(holder.tensor.flip(0))),
    ],
)
@torch.no_grad()
def test_it_follows_every_kind_of_weight_update(model, x, change):
    fast = accelerate(model)
    before = fast(x)
    change(model[0][0].fno_blocks.convs[0].weight)
    assert not torch.allclose(model(x), before, atol=1e-3)
    torch.testing.assert_close(fast(x), model(x), atol=1e-4, rtol=0)


def test_hooks_on_inner_layers_still_run(model, x):
    net = model[0][0]
    layers = [net.lifting.fcs[0], net.fno_blocks.convs[0], net.fno_blocks.fno_skips[0].conv]
    for layer in layers:
        hook = layer.register_forward_hook(lambda module, inputs, output: -output)
        torch.testing.assert_close(accelerate(model)(x), model(x), atol=1e-4, rtol=0)
        hook.remove()


def test_mistakes_are_named(model):
    with pytest.raises(ReRouteError, match="'default' or 'half', but it is 'fp16'"):
        accelerate(model, precision="fp16")
    with pytest.raises(ReRouteError, match="got a function"):
        accelerate(lambda x: x)
