"""The optimiser against torch's Adam, and on the problem that it is there for."""

import torch

from sci_reroute.engine.soap import DECAY, Soap


def test_without_rotation_it_is_torchs_adam():
    torch.manual_seed(0)
    starts = [torch.randn(3, 1, 4), torch.randn(5, 2, dtype=torch.cfloat), torch.randn(())]
    ours, theirs = ([start.clone().requires_grad_() for start in starts] for _ in range(2))
    soap, adam = Soap(ours, 0.01, rotate=False), torch.optim.Adam(theirs, 0.01, (DECAY, DECAY), eps=1e-12)
    for _ in range(44):
        for weight, other in zip(ours, theirs, strict=True):
            weight.grad = other.grad = torch.randn_like(weight)
        soap.step()
        adam.step()
    torch.testing.assert_close(ours, theirs)


def test_rotation_gets_much_closer_than_adam_on_badly_conditioned_least_squares():
    torch.manual_seed(0)
    inputs = torch.randn(64, 8) * torch.logspace(0, -2.5, 8) @ torch.linalg.qr(torch.randn(8, 8))[0]
    solution = torch.randn(8, 4)
    errors = {}
    for rotate in (False, True):
        weight = torch.zeros(8, 4, requires_grad=True)
        soap = Soap([weight], rotate=rotate)
        for count in range(1, 401):
            batch = inputs[torch.randint(64, (16,))]
            weight.grad = 2 * batch.T @ batch @ (weight.detach() - solution)
            soap.param_groups[0]["lr"] = 0.1 * (1 - count / 401)
            soap.step()
        errors[rotate] = (weight - solution).norm()
    assert errors[True] < 0.25 * errors[False]
