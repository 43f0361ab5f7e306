"""Find the networks that have a faster form, and swap it in without touching the original."""

import importlib
from collections.abc import Callable
from typing import Literal, TypeVar, cast, get_args

from torch import nn

from sci_reroute.errors import ReRouteError

Precision = Literal["default", "half"]
Converter = Callable[[nn.Module, Precision], nn.Module]
M = TypeVar("M", bound=nn.Module)

_converters: dict[type, Converter] = {}


def register(kind: type, convert: Converter) -> None:
    """Have `accelerate` pass modules of exactly this class to `convert(module, precision)`.

    `convert` returns a `twin` of the module, or the module itself if it uses an unknown option.
    """
    _converters[kind] = convert


def twin(module: nn.Module, kind: type[M]) -> M:
    """A second handle, of class `kind`, on the module's parameters, buffers, hooks and children."""
    other = object.__new__(kind)
    other.__dict__.update(module.__dict__, _modules=dict(module._modules))
    return other


def accelerate(module: M, precision: Precision = "default") -> M:
    """Return a module with the same function and `state_dict` keys, faster where we know how.

    Known networks are found at any depth. The result shares its parameters and buffers with
    `module`, so training either trains both. If nothing inside is known, it is `module` itself.
    """
    if precision not in get_args(Precision):
        raise ReRouteError(f"precision must be 'default' or 'half', but it is {precision!r}.")
    if not isinstance(module, nn.Module):
        raise ReRouteError(f"accelerate expects a torch.nn.Module, but got a {type(module).__name__}.")
    done: dict[nn.Module, nn.Module] = {}

    def visit(node: nn.Module) -> nn.Module:
        if node not in done:
            done[node] = convert(node)
        return done[node]

    def convert(node: nn.Module) -> nn.Module:
        if type(node).__module__.startswith("neuralop."):
            # Importing neuralop takes seconds, so only those who already use it pay.
            importlib.import_module("sci_reroute.fast.fno")
        if converter := _converters.get(type(node)):
            return converter(node, precision)
        children = {name: visit(child) for name, child in node._modules.items() if child is not None}
        if all(child is node._modules[name] for name, child in children.items()):
            return node
        parent = twin(node, type(node))
        parent._modules.update(children)
        return parent

    return cast(M, visit(module))
