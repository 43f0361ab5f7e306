"""ReRoute (Yao et al., arXiv 2610.02252): pin a driver, and add its effect back through a known pathway."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from sci_reroute.core.emulator import Emulator, require_emulator
from sci_reroute.core.fields import Constants, Fields, constant, fits, lagged, past_of
from sci_reroute.core.formula import Between, Formula
from sci_reroute.core.memory import AGE
from sci_reroute.core.modules import copy_module, precision_of
from sci_reroute.core.pathway_checks import check_pathway
from sci_reroute.core.pathways import BuiltIn, Pathway, add_fields
from sci_reroute.errors import ReRouteError

AUTO = "auto"
Entry = Literal["output", "input", "scale"]


class ReRouted(Emulator):
    """An emulator F whose drivers s reach the prediction only through the pathway G.

        entry="output":  y = F(x, s0) + G(x, s, s0)
        entry="input":   y = F(x + G(x, s, s0), s0), at every lag. Increments to diagnostics are added to y
        entry="scale":   y = x + (1 + G) (F(x, s0) - x) for a state, and (1 + G) F(x, s0) for a diagnostic

    The emulator's constraint then acts on y. The emulator is copied, so its weights stay untouched.

    Args:
        reference: s0 for each rerouted driver: a number, an array over space, or "auto" to leave the
            choice to `finetune`.
        pathway: `(fields, reference) -> increments`, which is zero at the reference. The fields hold the
            emulator's history too, except with `entry="input"`, where each lag is a row of the batch.

    Examples:
        This emulator ignores its inflow. The pathway supplies the 2 by which that exceeds its reference.

        >>> import sci_reroute as rr, torch
        >>> tank = rr.Emulator(lambda now: {"level": now["level"] / 2}, ["level", "inflow"], ["level"])
        >>> model = rr.ReRouted(tank, {"inflow": 1.0}, rr.Linear("inflow", {"level": 1.0}))
        >>> model({"level": torch.tensor([4.0]), "inflow": torch.tensor([3.0])})
        {'level': tensor([4.])}
    """

    module: Emulator
    pathway: Pathway

    def __init__(
        self, emulator: Emulator, reference: Mapping[str, Any], pathway: Pathway, entry: Entry = "output"
    ) -> None:
        _check_arguments(emulator, reference, pathway, entry)
        super().__init__(
            copy_module(emulator),
            emulator.inputs,
            emulator.outputs,
            history=emulator.history,
            next_step=emulator.next_step,
            prescribed=emulator.prescribed,
        )
        self.entry, self.family = entry, emulator.family
        self.backbone.posterior.draws = None  # They were for a model that saw the drivers.
        self.rerouted = tuple(reference)
        self.pinned = Constants(
            {name: _reference_value(name, value) for name, value in reference.items()}, reference
        )
        if isinstance(pathway, nn.Module):  # The backbone's training leaves it alone.
            pathway = copy_module(pathway).requires_grad_(False)
        self.pathway = pathway
        # Unequal gains treat the pathway as a sum over drivers: G = sum of gain_i * G(s_i alone).
        self.gains = dict.fromkeys(self.rerouted, 1.0)
        self.pathway_checked = False
        self._learned_constraint = precision_of(emulator.original.constraint) is not None
        self._at_every_lag = entry == "input" and self.history > 1
        self.past = dict(emulator.past)
        for name, steps in pathway.past.items() if isinstance(pathway, BuiltIn) else ():
            if name in self.inputs:
                self.past[name] = max(steps + self._at_every_lag * (self.history - 1), self.past.get(name, 0))
        self.input_keys = (
            *emulator.input_keys,
            *(past_of(name) for name in self.past if name not in emulator.past),
        )
        if "layout" in emulator.record:
            self.record["layout"] = copy.deepcopy(emulator.record["layout"])

    @property
    def backbone(self) -> Emulator:
        return self.module

    @property
    def original(self) -> Emulator:
        return self.module.original

    @property
    def reference(self) -> dict[str, Any]:
        """Each rerouted driver's reference: a number, a tensor over space, or "auto" until it is chosen."""
        values = {name: self.pinned[name] for name in self.rerouted}
        return {
            name: value if value.dim() else AUTO if value.isnan() else value.item()
            for name, value in values.items()
        }

    @property
    def ranges(self) -> dict[str, Between]:
        found: dict[str, Between] = {}
        for number, formula in enumerate(self._formulas(), 1):
            found |= {
                f"{name} of formula {number}" if name in found else name: x
                for name, x in formula.ranges.items()
            }
        return found

    def _quantiles(self) -> list[Tensor]:
        return [quantile for formula in self._formulas() for quantile in formula.quantiles]

    def _formulas(self) -> list[Formula]:
        parts = self.pathway.modules() if isinstance(self.pathway, nn.Module) else ()
        return [part for part in parts if isinstance(part, Formula)]

    def predict(self, fields: Fields, carry: Fields | None = None) -> Fields:
        if AGE not in fields:  # Else the backbone warms up on the past that they hold.
            fields = self.select_inputs(fields)
        if not (self.pathway_checked or torch.compiler.is_compiling()):  # A graph cannot branch on values.
            self.check(fields)
        return self.predict_with(fields, self.increments(fields), carry)

    def predict_with(self, fields: Fields, increments: Fields, carry: Fields | None = None) -> Fields:
        """The pinned backbone's prediction, with `increments` where they enter."""
        pinned = self.at_reference(fields)
        if self.entry == "input":
            pinned = add_fields(pinned, {key: value for key, value in increments.items() if key in fields})
            increments = {name: value for name, value in increments.items() if name not in fields}
        predicted = self.module.predict(pinned, carry)
        if self.entry == "scale":
            increments = {name: r * (predicted[name] - fields.get(name, 0)) for name, r in increments.items()}
        predicted, correction = add_fields(predicted, increments), self.posterior.correction
        return predicted if correction is None else correction.added_to(predicted, self, fields)

    def constrain(self, predicted: Fields, before: Fields, prescribed: Fields, carry: Fields) -> Fields:
        if self._learned_constraint:  # Weights could take the driver for a proxy there too.
            before = self.at_reference(before)
            prescribed = prescribed | {name: before[name] for name in self.rerouted if name in prescribed}
        return self.module.constrain(predicted, before, prescribed, carry)

    def increments(self, fields: Fields) -> Fields:
        """The pathway times its gains, and any size that one variable has of its own."""
        gains, correction = set(self.gains.values()), self.posterior.correction
        if len(gains) == 1:
            increments = _scaled(self.pathway_at(fields), gains.pop())
        else:
            parts = (_scaled(self.pathway_at(fields, name), gain) for name, gain in self.gains.items())
            increments = add_fields(*parts)
        if correction is None or not correction.sized:
            return increments
        return add_fields(increments, correction.increments(self, fields))

    def pathway_at(self, fields: Fields, only: str | None = None) -> Fields:
        """The pathway as written. With `only`, the other drivers stay at their reference."""
        seen = self._seen_by_pathway(fields)
        reference = self.reference_like(seen)
        if only is not None:
            seen = self.pin(seen, {name: value for name, value in reference.items() if name != only})
        increments = dict(self.pathway(seen, reference))
        if self._at_every_lag:
            increments = self._by_lag(increments, seen[self.inputs[0]].shape[0])
        if self.entry == "input" and AGE in fields:
            increments |= self._during_warm_up(fields, only)
        return increments

    def _during_warm_up(self, fields: Fields, only: str | None) -> Fields:
        """The increments to the measured inputs that a recurrent backbone is first fed."""
        shape = fields[past_of(self.inputs[0])].shape[:2]
        rows = {
            key: fields[past_of(name)].flatten(0, 1) for name in self.inputs for key in self.lags_of(name)
        }
        found = self.pathway_at(rows, only)
        return {past_of(name): found[name].unflatten(0, shape) for name in self.inputs if name in found}

    def _by_lag(self, increments: Fields, rows: int) -> Fields:
        return {
            lagged(name, lag): part
            for name, value in increments.items()
            for lag, part in enumerate(value.expand(rows, *value.shape[1:]).chunk(self.history))
            if lag == 0 or name in self.inputs
        }

    def _seen_by_pathway(self, fields: Fields) -> Fields:
        if not self._at_every_lag:
            return {key: fields[key] for key in self.input_keys}
        seen = {name: torch.cat([fields[key] for key in self.lags_of(name)]) for name in self.inputs}
        for name, steps in self.past.items():
            windows = fields[past_of(name)].unfold(1, steps - self.history + 1, 1).flip(1)
            seen[past_of(name)] = windows.movedim(-1, 2).transpose(0, 1).flatten(0, 1)
        return seen

    def at_reference(self, fields: Fields) -> Fields:
        return self.pin(fields, self.reference_like(fields))

    def reference_like(self, fields: Fields) -> Fields:
        """The reference as new tensors that have the shapes of the actual drivers."""
        return {name: self.pinned.filling(name, fields[name]) for name in self.rerouted}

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
        allowed = (*other_inputs, *self.diagnostics) if self.entry == "input" else self.outputs
        seen = self._seen_by_pathway(fields)
        check_pathway(self.pathway, seen, self.reference_like(seen), self.pin, allowed, self.state)
        self.backbone.check(self.at_reference(fields))
        self.pathway_checked = True

    @contextmanager
    def trying_references(self) -> Iterator[None]:
        undecided = [name for name in self.rerouted if self.pinned[name].isnan().any()]
        try:
            yield
        finally:
            for name in undecided:
                self.pinned[name], self.pathway_checked = _reference_value(name, AUTO), False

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


def _reference_value(name: str, value: Any) -> Tensor:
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
    if entry == "input" and emulator.original.memory and isinstance(pathway, BuiltIn) and pathway.past:
        raise ReRouteError(
            'delay and smooth cannot act on the inputs of a recurrent emulator. Use entry="output".'
        )
    if entry not in get_args(Entry):
        raise ReRouteError(f'Expected entry to be "output", "input" or "scale", found {entry!r}.')
