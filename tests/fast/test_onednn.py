"""Products that go to oneDNN, against float64."""

import pytest
import torch
from fnos import distance

from sci_reroute.fast import onednn, products

pytestmark = pytest.mark.skipif(not onednn.MAY_TAKE_FLOAT32, reason="MKL takes them on this processor")


@pytest.mark.parametrize("batch", [1, 3])
def test_a_product_and_its_two_derivatives_keep_float32s_digits(batch):
    torch.manual_seed(0)
    given = torch.randn(batch, 96, 80).mT, torch.randn(batch, 96, 500), torch.randn(80, 1)

    def derivatives(multiply, dtype):
        factors = [each.to(dtype).requires_grad_() for each in given]
        y = multiply(*factors)
        first = torch.autograd.grad(y.square().sum(), factors, create_graph=True)
        return y, *first, *torch.autograd.grad(first[0].square().sum(), factors)

    before = torch.backends.mkldnn.matmul.fp32_precision
    found = derivatives(products.product, torch.float32)
    expected = derivatives(lambda a, b, offset: a @ b + offset, torch.float64)
    assert "OneDnn" in found[0].grad_fn.next_functions[0][0].name()
    assert all(distance(ours, theirs) < 2e-6 for ours, theirs in zip(found, expected, strict=True))
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_function_transforms_still_pass_through():
    a, b = torch.randn(1, 80, 96), torch.randn(1, 96, 500)
    _, tangent = torch.func.jvp(lambda x: products.product(x, b), (a,), (a,))
    assert distance(tangent, a @ b) < 2e-6
