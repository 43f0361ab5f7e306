"""What ReRoute assumes of torch's private parts, all of which are in fast/torch_private.py."""

import re
from pathlib import Path

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

import sci_reroute
from sci_reroute.fast import torch_private as private


def test_no_other_file_uses_them():
    used = re.compile(r"torch[.\w]*\._[a-zA-Z]|\._(version|modules|is_view|\w+_hooks)\b")
    files = Path(sci_reroute.__file__).parent.rglob("*.py")
    users = [path.name for path in files if "bench" not in path.parts and used.search(path.read_text())]
    assert users == ["torch_private.py"]


def test_tensors_show_writes_and_views():
    x = torch.zeros(4)
    assert private.writes_to(x) == 0 and private.writes_to(x.add_(1)) == 1
    assert private.is_view(x[:2]) and not private.is_view(private.untracked_view(x, (2, 2)))


def test_lists_of_tensors_are_worked_on_together():
    x, y = [torch.tensor([3.0, 4.0])], [torch.ones(2)]
    assert private.foreach_norm(x)[0] == 5
    private.foreach_copy(y, x)
    private.foreach_zero(x)
    assert y[0].tolist() == [3, 4] and not x[0].any()


def test_modules_show_their_hooks_and_every_name_of_a_child():
    layer = nn.Linear(1, 1)
    assert list(private.children_of(nn.Sequential(layer, layer))) == ["0", "1"]
    for kind in ("forward", "forward_pre", "full_backward", "full_backward_pre"):
        assert not private.has_hooks(layer)
        with getattr(layer, f"register_{kind}_hook")(print):
            assert private.has_hooks(layer)


def test_transforms_and_modes_show():
    class Refusing(TorchFunctionMode):
        def __torch_function__(self, *_):
            raise AssertionError

    seen = []
    torch.func.grad(lambda x: seen.append(private.in_function_transform()) or x)(torch.ones(()))
    with forward_ad.dual_level():
        seen.append(private.in_forward_mode())
    assert seen == [True, True] and not private.in_forward_mode() and not private.in_function_transform()
    with Refusing(), private.without_function_modes():
        assert torch.ones(2).sum() == 2
