"""A twin is a second handle on a module's weights, with a faster `forward`. The original is never changed."""

from collections.abc import Callable
from typing import Any, Literal

from torch import nn

from sci_reroute.fast.torch_private import children_of, has_hooks, set_children

Precision = Literal["default", "half"]
Converter = Callable[[Any, Precision], nn.Module]

CONVERTERS: dict[type, Converter] = {}
NETWORKS: set[type] = set()  # Whole networks, which can be compiled inside a step that cannot.
NARROW: set[type] = set()  # Fast layers that gain more on a GPU from a kernel for their products.
FUSABLE: set[type] = set()  # Those that gain more on a CPU from fused kernels.


def register(kind: type, convert: Converter) -> None:
    """Have `accelerate` pass modules of exactly this class to `convert(module, precision)`.

    The module's children are already converted. `convert` returns a `twin` of the module, or
    the module itself if it uses an option that the faster form does not know.
    """
    CONVERTERS[kind] = convert


def twin[M: nn.Module](module: nn.Module, kind: type[M], **attributes: Any) -> M:
    """A second handle, of class `kind`, on the module's parameters, buffers, hooks and children."""
    other = object.__new__(kind)
    other.__dict__.update(module.__dict__, **attributes)
    set_children(other, dict(children_of(module)))
    return other


def with_children[M: nn.Module](module: M, change: Callable[[Any], nn.Module]) -> M:
    """A twin whose children have been through `change`, or the module itself if none was changed."""
    own = children_of(module)
    children = {name: change(child) for name, child in own.items() if child is not None}
    if all(child is own[name] for name, child in children.items()):
        return module
    other = twin(module, type(module))
    children_of(other).update(children)
    return other


def is_plain(module: nn.Module | None, *kinds: type) -> bool:
    """Whether we may use the module's weights instead of calling it: a known class, with no hooks."""
    return (
        module is not None and type(module) in kinds and not ("forward" in vars(module) or has_hooks(module))
    )
