"""The wrappers around a network, made for one job: what cannot change during it is worked out once.

A small network's step is mostly Python, and this is what keeps it as quick as a hand-written loop.
"""

from collections.abc import Callable, Hashable, Mapping
from operator import attrgetter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sci_reroute.core.channels import Channels, Scaling
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.core.pathways import Linear, LogRatio, Sum, Table, add_fields
from sci_reroute.core.rerouted import ReRouted
from sci_reroute.fast.swapping import is_plain, twin, with_children

Step = Callable[[Fields, Fields, Fields], tuple[Fields, Fields]]
Predict = Callable[[Fields], Fields]

# For each activation, a form that overwrites its argument.
_IN_PLACE: dict[type, Callable[[Tensor], Tensor]] = {
    nn.ReLU: torch.relu_,
    nn.Tanh: torch.tanh_,
    nn.SiLU: torch._C._nn.silu_,
    nn.GELU: torch.ops.aten.gelu_.default,
}
_version = attrgetter("_version")  # How often a tensor has been written to.


def plain_step(model: Emulator) -> Step:
    """`(fields, prescribed, carry) -> (outputs, carry)`, which changes none of its arguments."""

    def step(fields: Fields, prescribed: Fields, carry: Fields) -> tuple[Fields, Fields]:
        carry = dict(carry)
        return model(fields, dict(prescribed), carry), carry

    return step


def lean_step(model: Emulator) -> Step:
    """The same step, for as long as the statistics and the reference stay. Weights and gains may change.

    Subclasses and modules with hooks are called as they are.
    """
    backbone = model
    if isinstance(model, ReRouted) and is_plain(model, ReRouted):
        backbone = model.backbone
    elif not is_plain(model, Emulator):
        return plain_step(model)
    predict = _lean_predict(backbone)
    if isinstance(model, ReRouted):
        predict = _Rerouting(model, predict).predict
    constrained = type(backbone) is not Emulator or backbone.constraint is not None

    def step(fields: Fields, prescribed: Fields, carry: Fields) -> tuple[Fields, Fields]:
        if not constrained:
            return predict(fields), carry
        carry = dict(carry)
        return backbone.constrain(predict(fields), fields, dict(prescribed), carry), carry

    return step


class _Rerouting:
    """`ReRouted.predict`. It keeps the reference's tensors, and the increments of a constant driver."""

    def __init__(self, model: ReRouted, backbone: Predict) -> None:
        self.model, self.backbone = model, backbone
        self.pathway, self.rerouted, self.gains = model.pathway, model.rerouted, model.gains
        self.reads_drivers_alone = _reads_drivers_alone(model.pathway)
        self.references: dict[Hashable, tuple[Fields, Fields]] = {}
        self.key: list[Any] = []

    def predict(self, fields: Fields) -> Fields:
        drivers = [fields[name] for name in self.rerouted]
        key = [*map(id, drivers), *self.gains.values()]
        if key != self.key or any(map(_version, self.given)):  # The user's code may have written to them.
            self._prepare(fields, drivers)
            self.key = key
        increments = self.constant or self._increments(fields)
        pinned = fields | self.pins
        if self.model.entry == "input":
            pinned = add_fields(pinned, {name: value for name, value in increments.items() if name in fields})
            increments = {name: value for name, value in increments.items() if name not in fields}
        outputs = self.backbone(pinned)
        for name, value in increments.items():
            outputs[name] = outputs[name] + value
        return outputs

    def _increments(self, fields: Fields) -> Mapping[str, Tensor]:
        if self.scaled:
            return self.model.increments(fields)
        return self.pathway({name: fields[name] for name in self.model.inputs}, self.reference.copy())

    def _prepare(self, fields: Fields, drivers: list[Tensor]) -> None:
        self.drivers = drivers  # Held, so that no other tensor gets their ids.
        shapes = tuple(driver.shape for driver in drivers)
        kept = self.references.get(shapes)
        if kept is None or any(_version(value) for group in kept for value in group.values()):
            values = self.model.reference_like(fields).items()
            pins = {key: value.clone() for name, value in values for key in self.model.lags_of(name)}
            kept = self.references[shapes] = {name: value.clone() for name, value in values}, pins
        self.reference, self.pins = kept
        self.given = [*self.reference.values(), *self.pins.values()]
        self.scaled = any(gain != 1 for gain in self.gains.values())
        self.constant = self._increments(fields) if self.reads_drivers_alone else None


class _Channels(Channels):
    _scalings: dict[torch.dtype, Scaling]

    def stack(self, fields: list[Tensor]) -> tuple[Tensor, Scaling]:
        # With no space axes, a job's fields all have one shape.
        stacked = torch.stack(fields if fields[0].dim() == 1 else torch.broadcast_tensors(*fields), 1)
        scaling = self._scalings.get(stacked.dtype)
        return stacked, scaling or self._scalings.setdefault(stacked.dtype, self.scaling(stacked))


class _Perceptron(nn.Sequential):
    """Linear layers and activations, without a module call for each."""

    _layers: list[tuple[Tensor, Tensor, Tensor, Any]]  # The weight, its transpose, the bias, the activation.

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_grad_enabled() or x.dim() != 2:
            for weight, _, bias, activation in self._layers:
                x = F.linear(x, weight, bias)
                x = x if activation is None else activation.forward(x)
            return x
        for _, transposed, bias, activation in self._layers:
            x = torch.addmm(bias, x, transposed)
            x = x if activation is None else _IN_PLACE[type(activation)](x)
        return x


def _lean_predict(emulator: Emulator) -> Predict:
    channels: Any = emulator.module
    if not (is_plain(emulator, Emulator) and is_plain(channels, Channels)):
        return lambda fields: dict(emulator.predict(fields))
    net = _lean_network(channels.net)
    return twin(
        channels, _Channels, _scalings={}, net=net.forward if type(net) is _Perceptron else net
    ).forward


def _lean_network(net: Any) -> nn.Module:
    if type(net).__module__.startswith("sci_reroute."):  # Our own networks may hold a perceptron.
        return with_children(net, _lean_network)
    if not is_plain(net, nn.Sequential):
        return net
    layers: list[Any] = []
    for layer in net:
        exact = is_plain(layer, *_IN_PLACE) and getattr(layer, "approximate", "none") == "none"
        if is_plain(layer, nn.Linear) and layer.bias is not None:
            layers.append((layer.weight, layer.weight.detach().T, layer.bias, None))
        elif exact and layers and layers[-1][-1] is None:
            layers[-1] = *layers[-1][:-1], layer
        else:
            return net
    return twin(net, _Perceptron, _layers=layers)


def _reads_drivers_alone(pathway: Any) -> bool:
    if is_plain(pathway, Sum):
        return all(map(_reads_drivers_alone, pathway.terms))
    return is_plain(pathway, Linear, LogRatio, Table)
