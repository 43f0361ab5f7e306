"""ReRoute (Yao et al., arXiv 2610.02252): pin a driver, and add its effect back through a known pathway."""

import copy
from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import nn

from sci_reroute.core.emulator import Emulator, require_emulator
from sci_reroute.core.fields import Constants, Fields, constant, fits
from sci_reroute.core.pathway_checks import check_pathway
from sci_reroute.core.pathways import BuiltIn, Pathway, add_fields
from sci_reroute.errors import ReRouteError

AUTO = "auto"


class ReRouted(Emulator):
    """An emulator F whose drivers s reach the prediction only through the pathway G.

        entry="output":  y = F(x, s0) + G(x, s, s0)
        entry="input":   y = F(x + G(x, s, s0), s0), and increments to diagnostics are added to y

    The emulator's constraint then acts on y. The emulator is copied, so its weights stay untouched.

    Args:
        reference: s0 for each rerouted driver: a number, an array over space, or "auto" to leave the
            choice to `finetune`.
        pathway: `(fields, reference) -> increments`, which is zero at the reference.
    """

    module: Emulator

    def __init__(
        self,
        emulator: Emulator,
        reference: Mapping[str, Any],
        pathway: Pathway,
        entry: Literal["output", "input"] = "output",
    ) -> None:
        _check_arguments(emulator, reference, pathway, entry)
        super().__init__(
            copy.deepcopy(emulator),
            emulator.inputs,
            emulator.outputs,
            history=emulator.history,
            next_step=emulator.next_step,
            prescribed=emulator.prescribed,
        )
        self.entry, self.family = entry, emulator.family
        self.rerouted = tuple(reference)
        self.pinned = Constants({name: _reference_value(name, value) for name, value in reference.items()})
        if isinstance(pathway, nn.Module):  # The pathway is known, so training leaves it alone.
            pathway = copy.deepcopy(pathway).requires_grad_(False)
        self.pathway = pathway
        # Unequal gains treat the pathway as a sum over drivers: G = sum of gain_i * G(s_i alone).
        self.gains = dict.fromkeys(self.rerouted, 1.0)
        self.pathway_checked = False
        if "layout" in emulator.record:
            self.record["layout"] = copy.deepcopy(emulator.record["layout"])

    @property
    def backbone(self) -> Emulator:
        return self.module

    @property
    def reference(self) -> dict[str, Any]:
        """Each rerouted driver's reference: a number, a tensor over space, or "auto" until it is chosen."""
        values = {name: self.pinned[name] for name in self.rerouted}
        return {
            name: value if value.dim() else AUTO if value.isnan() else value.item()
            for name, value in values.items()
        }

    def predict(self, fields: Fields) -> Fields:
        fields = self.select_inputs(fields)
        if not self.pathway_checked:
            self.check(fields)
        return self.predict_with(fields, self.increments(fields))

    def predict_with(self, fields: Fields, increments: Fields) -> Fields:
        """The pinned backbone's prediction, with `increments` added where they enter."""
        pinned = dict(fields)
        for name, value in self.reference_like(fields).items():
            pinned.update(dict.fromkeys(self.lags_of(name), value))
        before = {name: increments[name] for name in increments if self.entry == "input" and name in fields}
        after = {name: increments[name] for name in increments if name not in before}
        return add_fields(self.backbone.predict(add_fields(pinned, before)), after)

    def constrain(self, predicted: Fields, before: Fields, prescribed: Fields, carry: Fields) -> Fields:
        return self.backbone.constrain(predicted, before, prescribed, carry)

    def increments(self, fields: Fields) -> Fields:
        """The pathway times its gains."""
        gains = set(self.gains.values())
        if len(gains) == 1:
            return _scaled(self.pathway_at(fields), gains.pop())
        return add_fields(
            *(_scaled(self.pathway_at(fields, name), gain) for name, gain in self.gains.items())
        )

    def pathway_at(self, fields: Fields, only: str | None = None) -> Fields:
        """The pathway as written, at the latest inputs. With `only`, other drivers stay at their reference."""
        reference = self.reference_like(fields)
        latest = {name: fields[name] for name in self.inputs}
        if only is not None:
            latest |= {name: value for name, value in reference.items() if name != only}
        return dict(self.pathway(latest, reference))

    def reference_like(self, fields: Fields) -> Fields:
        """The reference as tensors that have the shapes of the actual drivers."""
        return {
            name: torch.broadcast_tensors(self.pinned[name].to(fields[name]), fields[name])[0].contiguous()
            for name in self.rerouted
        }

    def check(self, fields: Fields) -> None:
        """Refuse a reference or a pathway that does not fit these inputs."""
        grid = torch.broadcast_tensors(*(fields[name] for name in self.inputs))[0].shape[1:]
        for name in self.rerouted:
            value = self.pinned[name]
            if value.isnan().any():
                raise ReRouteError(f'The reference of {name!r} is still "auto". Call finetune to choose it.')
            if not fits(value.shape, grid):
                raise ReRouteError(
                    f"Expected the reference of {name!r} to fit the grid {tuple(grid)}, "
                    f"found the shape {tuple(value.shape)}."
                )
            self.check_range(name, value.min().item(), value.max().item())
        other_inputs = [name for name in self.inputs if name not in self.rerouted]
        allowed = self.outputs if self.entry == "output" else (*other_inputs, *self.diagnostics)
        latest = {name: fields[name] for name in self.inputs}
        check_pathway(self.pathway, latest, self.reference_like(fields), allowed, self.state)
        self.pathway_checked = True

    def check_range(self, driver: str, low: float, high: float) -> None:
        if isinstance(self.pathway, BuiltIn):
            self.pathway.check_range(driver, low, high)
        self.backbone.check_range(driver, low, high)

    def conform(self, data: Any) -> Any:
        return self.backbone.conform(data)

    def extra_repr(self) -> str:
        return f"reference={self.reference}, entry={self.entry!r}"


def _scaled(increments: Fields, gain: float) -> Fields:
    return increments if gain == 1 else {name: gain * value for name, value in increments.items()}


def _reference_value(name: str, value: Any) -> torch.Tensor:
    if isinstance(value, str) and value == AUTO:
        return torch.tensor(torch.nan, dtype=torch.float64)
    return constant(value, f"the reference of {name!r}")


def _check_arguments(emulator: Any, reference: Any, pathway: Any, entry: Any) -> None:
    require_emulator(emulator)
    if not isinstance(reference, Mapping) or not reference:
        raise ReRouteError(f"Expected reference to be a dict from driver to value, found {reference!r}.")
    emulator.require_drivers(reference, "reference")
    if not callable(pathway):
        raise ReRouteError(f"Expected pathway to be a callable (fields, reference), found {pathway!r}.")
    if isinstance(pathway, BuiltIn) and set(pathway.drivers) != set(reference):
        raise ReRouteError(
            f"Expected a pathway for the drivers in reference, {list(reference)}, "
            f"found one for {list(pathway.drivers)}."
        )
    if entry not in ("output", "input"):
        raise ReRouteError(f'Expected entry to be "output" or "input", found {entry!r}.')
