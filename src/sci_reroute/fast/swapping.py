"""Find the layers that have a faster form, and swap it in without touching the original."""

import ctypes
import importlib
import platform
from typing import cast, get_args

from torch import nn

from sci_reroute.errors import ReRouteError
from sci_reroute.fast.twins import CONVERTERS, Precision, with_children

# For each package, what registers its faster layers. Importing one takes seconds, so only its users pay.
FASTER_FORMS = {"neuralop": "sci_reroute.fast.fno", "fme": "sci_reroute.ace.sfno"}
# mallopt(3): M_TRIM_THRESHOLD is how much freed memory is kept, and M_MMAP_THRESHOLD the largest block of it.
MALLOC_OPTIONS = {-1: 2**29, -3: 2**25}


def accelerate[M: nn.Module](module: M, precision: Precision = "default") -> M:
    """Return a module with the same function and `state_dict` keys, faster where we know how.

    Known networks are found at any depth. The result shares its parameters and buffers with
    `module`, so training either trains both. If nothing inside is known, it is `module` itself.
    Add hooks and change plain attributes first, and accelerate last.

    `precision="half"` runs an SFNO's blocks in float16, or bfloat16 while gradients are on. A
    module that was accelerated with it keeps it.

    Examples:
        >>> import sci_reroute as rr, torch
        >>> from neuralop.models import FNO
        >>> net, x = FNO(n_modes=(8, 8), in_channels=2, out_channels=1, hidden_channels=8), torch.rand(4, 2, 32, 32)
        >>> torch.allclose(rr.accelerate(net)(x), net(x), atol=1e-5)
        True
    """
    if precision not in get_args(Precision):
        raise ReRouteError(f"precision must be 'default' or 'half', but it is {precision!r}.")
    if not isinstance(module, nn.Module):
        raise ReRouteError(f"accelerate expects a torch.nn.Module, but got a {type(module).__name__}.")
    done: dict[int, nn.Module] = {}  # A module that is used twice stays one module.

    def visit(node: nn.Module) -> nn.Module:
        if id(node) not in done:
            done[id(node)] = convert(node)
        return done[id(node)]

    def convert(node: nn.Module) -> nn.Module:
        if forms := FASTER_FORMS.get(type(node).__module__.partition(".")[0]):
            importlib.import_module(forms)
        node = with_children(node, visit)
        converter = CONVERTERS.get(type(node))
        return converter(node, precision) if converter else node

    result = visit(module)
    if result is not module:
        keep_freed_memory()
    return cast(M, result)


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)
