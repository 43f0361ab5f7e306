"""Find the layers that have a faster form, and swap it in without touching the original."""

import importlib
from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast, get_args

import torch
from torch import nn

from sci_reroute.errors import ReRouteError

Precision = Literal["default", "half"]
Converter = Callable[[Any, Precision], nn.Module]
M = TypeVar("M", bound=nn.Module)

_converters: dict[type, Converter] = {}
NETWORKS: set[type] = set()  # Whole networks, which can be compiled inside a step that cannot.
NARROW: set[type] = set()  # Fast layers that gain more on a GPU from a kernel for their products.
FUSABLE: set[type] = set()  # Those that gain more on a CPU from fused kernels.


def register(kind: type, convert: Converter) -> None:
    """Have `accelerate` pass modules of exactly this class to `convert(module, precision)`.

    The module's children are already converted. `convert` returns a `twin` of the module, or
    the module itself if it uses an option that the faster form does not know.
    """
    _converters[kind] = convert


def twin(module: nn.Module, kind: type[M], **attributes: Any) -> M:
    """A second handle, of class `kind`, on the module's parameters, buffers, hooks and children."""
    other = object.__new__(kind)
    other.__dict__.update(module.__dict__, _modules=dict(module._modules), **attributes)
    return other


def with_children(module: M, change: Callable[[Any], nn.Module]) -> M:
    """A twin whose children have been through `change`, or the module itself if none was changed."""
    children = {name: change(child) for name, child in module._modules.items() if child is not None}
    if all(child is module._modules[name] for name, child in children.items()):
        return module
    other = twin(module, type(module))
    other._modules.update(children)
    return other


def is_plain(module: nn.Module | None, *kinds: type) -> bool:
    """Whether we may use the module's weights instead of calling it: a known class, with no hooks."""
    return (
        module is not None and type(module) in kinds and not ("forward" in vars(module) or has_hooks(module))
    )


def has_hooks(module: nn.Module) -> bool:
    hooks = (
        module._forward_hooks,
        module._forward_pre_hooks,
        module._backward_hooks,
        module._backward_pre_hooks,
    )
    return any(hooks)


def accelerate(module: M, precision: Precision = "default") -> M:
    """Return a module with the same function and `state_dict` keys, faster where we know how.

    Known networks are found at any depth. The result shares its parameters and buffers with
    `module`, so training either trains both. If nothing inside is known, it is `module` itself.
    Add hooks and change plain attributes first, and accelerate last.

    `precision="half"` runs an SFNO's blocks in float16, or bfloat16 while gradients are on. A
    module that was accelerated with it keeps it.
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
        if type(node).__module__.startswith("neuralop."):
            # Importing neuralop takes seconds, so only those who already use it pay.
            importlib.import_module("sci_reroute.fast.fno")
        node = with_children(node, visit)
        converter = _converters.get(type(node))
        return converter(node, precision) if converter else node

    result = visit(module)
    if result is not module:
        keep_freed_memory()
    return cast(M, result)


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the system, only to fault them in again.

    It keeps up to twice the largest block that was ever freed, counting blocks below 32 MiB
    (mallopt(3), M_MMAP_THRESHOLD). These pages are never touched, so this costs microseconds.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
