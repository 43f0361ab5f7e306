"""Small FNOs, and ways to compare two forms of one."""

import torch
from neuralop.models import FNO
from torch.autograd import forward_ad


def distance(found, expected):
    return float((found - expected).detach().norm() / expected.detach().norm())


def all_close(found, expected):
    return all(distance(*pair) < 1e-5 for pair in zip(found, expected, strict=True))


def make(modes=(6, 6), kind=FNO, **options):
    torch.manual_seed(0)
    net = kind(n_modes=modes, in_channels=3, out_channels=2, hidden_channels=8, n_layers=2, **options)
    for name, parameter in net.named_parameters():
        # As initialised, the biases swamp the field, and a gate of one would hide its absence.
        if "bias" in name:
            parameter.data *= 0.05
        elif "skips" in name:
            parameter.data.normal_(0, 0.5)
    return net


def assert_same(net, fast, x, **keywords):
    x = x.requires_grad_()
    results = []
    for module in (net, fast):
        torch.manual_seed(1)
        y = module(x, **keywords)
        loss = (y * torch.randn_like(y)).real.sum()
        results.append([y, *torch.autograd.grad(loss, [x, *net.parameters()])])
    for expected, found in zip(*results, strict=True):
        assert distance(found, expected) < 1e-5
    torch.manual_seed(1)
    with torch.no_grad():
        assert distance(fast(x, **keywords), results[0][0]) < 1e-5


def derivatives(module, x, direction):
    """Tangents by both routes, and second derivatives with respect to the input and the weights."""
    tangent = torch.func.jvp(module, (x,), (direction,))[1]
    with forward_ad.dual_level():
        dual = forward_ad.unpack_dual(module(forward_ad.make_dual(x, direction))).tangent
    leaf = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(module(leaf).square().sum(), leaf, create_graph=True)
    return tangent, dual, *torch.autograd.grad((slope * direction).sum(), [leaf, *module.parameters()])
