"""Turns a sample of factual steps into one regression for each output, with a row for each window and cell."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.correction import Correction
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.core.pathways import add_fields
from sci_reroute.data.windows import Batch
from sci_reroute.engine.noise import global_generators
from sci_reroute.engine.preflight import tile_rows
from sci_reroute.engine.stepper import map_fields
from sci_reroute.trust.polynomials import standardise
from sci_reroute.trust.sampling import Sample, describe

MOST_ROWS = 2**15  # Over all outputs.
FEWEST_ROWS = 2**10  # Of each.
MOST_LAGS = 8  # The backbone's own prediction stands in for the older ones.
MOST_INPUTS, SCREENED_INPUTS = 64, 12

# The part of a pathway that one gain multiplies: that of one driver, or with None all of it.
Part = str | None


@dataclass
class Columns:
    """For one output, at the gains that the model has now. All are (row, column) up to `change`.

    Attributes:
        inputs: what the backbone sees at the cell, named by `names`.
        controls: the backbone's own prediction, the pathway's shape, and the state's derivatives in space.
        direct: what one unit of each gain adds to the output.
        slopes: with `entry="input"`, what one unit of each gain adds to the inputs and controls.
        departures: each rerouted driver less its reference.
        instruments: the pathway and its shape at an earlier state, whose measurement error is unrelated.
        change: the measured output, less the state that it came from and the pathway's direct part.
        earlier: by lag, the row that many steps before, or -1.
    """

    names: list[str]
    is_driver: list[bool]
    inputs: np.ndarray
    controls: np.ndarray
    direct: np.ndarray
    slopes: list[np.ndarray]
    departures: np.ndarray
    instruments: np.ndarray
    change: np.ndarray
    fold: np.ndarray
    earlier: dict[int, np.ndarray]
    rounding: float
    epsilon: float


@torch.no_grad()
def parts_of(model: Emulator, sample: Sample, device: torch.device) -> list[Part]:
    """A gain for each driver where the pathway is a sum over them, and otherwise one for it all."""
    if len(model.rerouted) == 1:
        return list(model.rerouted)
    some = sample.windows.sample(min(64, tile_rows(sample.windows.data, device)))
    fields = some.batch(slice(None), device).first_inputs()
    whole = model.pathway_at(fields)
    summed = add_fields(*(model.pathway_at(fields, name) for name in model.rerouted))
    additive = whole.keys() == summed.keys() and all(
        (whole[name] - summed[name]).abs().max() <= 1e-5 * whole[name].abs().max() for name in whole
    )
    return list(model.rerouted) if additive or len(set(model.gains.values())) > 1 else [None]


def gains_of(model: Emulator, parts: list[Part]) -> np.ndarray:
    return np.array([model.gains[part or model.rerouted[0]] for part in parts])


class Reader:
    """Runs the model over the sample a tile at a time, and keeps only a few cells of each field."""

    def __init__(
        self,
        model: Emulator,
        sample: Sample,
        parts: list[Part],
        device: torch.device,
        added: Correction | None,
    ) -> None:
        self.model, self.sample, self.parts, self.device, self.added = model, sample, parts, device, added
        self.windows, self.gains = sample.windows, gains_of(model, parts).tolist()
        self.names = {
            output: [key for name in names for key in model.lags_of(name)[:MOST_LAGS]]
            for output, names in _screened_inputs(model, sample).items()
        }
        self.drivers = {key for driver in model.drivers for key in model.lags_of(driver)}
        rows = max(FEWEST_ROWS, MOST_ROWS // max(2, len(self.windows.targets)))
        self.cells = {name: self._choose_cells(name, rows // len(sample)) for name in self.windows.targets}

    @torch.no_grad()
    def read(self) -> dict[str, Columns]:
        blocks: dict[str, dict[str, list[np.ndarray]]] = {name: defaultdict(list) for name in self.cells}
        earlier = torch.from_numpy(self.sample.earlier(self.model.history)).clamp(min=0)
        for chosen in torch.arange(len(self.sample)).split(tile_rows(self.windows.data, self.device)):
            batch = self.windows.batch(chosen, self.device)
            before = self.windows.trajectory[chosen], self.windows.time[earlier[chosen]]
            old = {name: self.windows.data.windows(name, *before, 1)[0] for name in self.model.state}
            for name, groups in self._evaluate(batch, old, int(chosen[0])).items():
                for key, fields in groups.items():
                    blocks[name][key].append(self._gather(name, chosen, fields))
        return {
            name: self._assemble(name, {key: np.concatenate(parts) for key, parts in groups.items()})
            for name, groups in blocks.items()
        }

    def _evaluate(self, batch: Batch, old: Fields, seed: int) -> dict[str, dict[str, list[Tensor]]]:
        model, fields = self.model, batch.first_inputs()
        prescribed = map_fields(batch.prescribed, lambda values: values[0])
        units = [model.pathway_at(fields, part) for part in self.parts]
        inner = [{k: x for k, x in unit.items() if model.entry == "input" and k in fields} for unit in units]
        lagged = fields | {name: values.to(fields[name]).nan_to_num() for name, values in old.items()}
        lagged_terms = [*(model.pathway_at(lagged, part) for part in self.parts), *self._shapes(lagged)]
        on_drivers = [x for term in lagged_terms for k, x in term.items() if k in self.drivers]

        def step(gains: list[float]) -> tuple[Fields, Fields, Fields]:
            """What the backbone sees, what it predicts, and that after the constraint."""
            added = add_fields(
                *({k: g * x for k, x in part.items()} for g, part in zip(gains, inner, strict=True))
            )
            for generator in global_generators(self.device):
                generator.manual_seed(seed)
            predicted = model.predict_with(fields, added)
            return (
                add_fields(fields, added),
                predicted,
                model.constrain(dict(predicted), fields, prescribed, {}),
            )

        def features(seen: Fields, outputs: Fields) -> dict[str, list[Tensor]]:
            shapes = self._shapes(seen)
            return {
                name: [
                    *(seen[key] for key in self.names[name]),
                    outputs[name] - seen.get(name, 0),
                    *(shape[name] for shape in shapes if name in shape),
                    *(_derivatives(seen[name], self.windows.data.gridded()) if name in seen else ()),
                ]
                for name in batch.targets
            }

        seen, predicted, outputs = step(self.gains)
        outer = [
            {k: x for k, x in unit.items() if k not in part} for unit, part in zip(units, inner, strict=True)
        ]
        constrained = [model.constrain(add_fields(predicted, part), fields, prescribed, {}) for part in outer]
        reference = model.reference_like(fields)
        controlled, found = features(seen, outputs), {}
        targets = map_fields(batch.targets, lambda steps: steps[0])
        if self.added is not None:
            targets = self.added.scaled(-1).added_to(
                dict.fromkeys(model.outputs, torch.zeros(())) | targets, model, fields
            )
        for name in batch.targets:
            free = outputs[name] is predicted[name]  # Then the increment is known without rounding.
            zero = outputs[name].new_zeros((1,) * outputs[name].dim())
            found[name] = {
                "features": controlled[name],
                "direct": [
                    before.get(name, zero) + (after.get(name, zero) if free else moved[name] - outputs[name])
                    for before, after, moved in zip(inner, outer, constrained, strict=True)
                ],
                "departures": [fields[driver] - reference[driver] for driver in model.rerouted],
                "instruments": [*(term[name] for term in lagged_terms if name in term), *on_drivers],
                "ends": [targets[name], fields.get(name, zero)],
            }
        for index, gain in enumerate(self.gains if any(inner) else []):
            lower = [0 if gain else -1, *self.gains[index + 1 :]]
            lower_seen, _, lower_outputs = step([*self.gains[:index], *lower])
            for name, lowered in features(lower_seen, lower_outputs).items():
                found[name][f"lower {index}"] = lowered
        return found

    def _shapes(self, fields: Fields) -> list[Fields]:
        """The pathway at a fixed, distant value of each driver: the form that a proxy would act through."""
        shapes = []
        for name, reference in self.model.reference_like(fields).items():
            found = self.windows.surveys[name]
            far = found.low if reference.mean() > (found.low + found.high) / 2 else found.high
            shapes.append(self.model.pathway_at(fields | {name: torch.full_like(fields[name], far)}, name))
        return shapes

    def _choose_cells(self, name: str, most: int) -> np.ndarray:
        """(window, cell) indices, which stay the same along a stretch."""
        count = math.prod(self.windows.data.shape(name))
        if count <= max(1, most):
            return np.tile(np.arange(count), (len(self.sample), 1))
        drawn = np.random.default_rng(0).integers(count, size=(self.sample.stretch[-1] + 1, max(1, most)))
        return drawn[self.sample.stretch]

    def _gather(self, name: str, chosen: Tensor, fields: list[Tensor]) -> np.ndarray:
        """(row, field) values at the output's cells. A field is averaged over the axes that the output lacks."""
        shape, cells = self.windows.data.shape(name), self.cells[name][chosen.numpy()]
        indices = (np.arange(len(chosen))[:, None], *(np.unravel_index(cells, shape) if shape else ()))
        where = tuple(torch.tensor(index, device=self.device) for index in indices)
        columns = np.empty((cells.size, len(fields)))
        for column, values in zip(columns.T, fields, strict=True):
            axes = [1 + axis for axis, size in enumerate(shape) if size < values.shape[1 + axis]]
            values = values.mean(axes, keepdim=True) if axes else values
            column[:] = values.expand(len(chosen), *shape)[where].flatten().cpu().numpy()
        return columns

    def _assemble(self, name: str, blocks: dict[str, np.ndarray]) -> Columns:
        kept = np.all([np.isfinite(block).all(1) for block in blocks.values()], axis=0)
        blocks = {key: block[kept] for key, block in blocks.items()}
        per_window = self.cells[name].shape[1]
        renumbered = np.where(kept, np.cumsum(kept) - 1, -1).reshape(-1, per_window)

        def earlier(lag: int) -> np.ndarray:
            window = self.sample.earlier(lag)
            return np.where(window[:, None] >= 0, renumbered[window], -1).ravel()[kept]

        features, (target, start) = blocks["features"], blocks["ends"].T
        found, names, epsilon = (
            self.windows.surveys[name],
            self.names[name],
            torch.finfo(self.windows.dtype).eps,
        )
        return Columns(
            names=names,
            is_driver=[key in self.drivers for key in names],
            inputs=features[:, : len(names)],
            controls=features[:, len(names) :],
            direct=blocks["direct"],
            slopes=[
                (features - blocks[key]) / (gain or 1)
                for index, gain in enumerate(self.gains)
                if (key := f"lower {index}") in blocks
            ],
            departures=blocks["departures"],
            instruments=blocks["instruments"],
            change=target - start - blocks["direct"] @ self.gains,
            fold=self.sample.fold.repeat(per_window)[kept],
            earlier={lag: earlier(lag) for lag in {1, 2, self.model.history}},
            rounding=epsilon * math.hypot(found.mean, found.std),
            epsilon=epsilon,
        )


def _screened_inputs(model: Emulator, sample: Sample) -> dict[str, list[str]]:
    """The inputs of each output's regression. Of many, only a few, so that the cost is linear in the outputs.

    Those are its own state, and the inputs that go most with its change or with a rerouted driver: the double
    selection of Belloni, Chernozhukov and Hansen (2014). The backbone's prediction stands in for the rest.
    """
    inputs, targets = [name for name in model.inputs if name not in model.rerouted], sample.windows.targets
    if len(inputs) <= MOST_INPUTS:
        return dict.fromkeys(targets, inputs)
    columns = standardise(np.stack([sample.cells[name] for name in inputs], axis=1))

    def closest(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.argpartition(-np.abs((values - values.mean(0)).T @ rows), SCREENED_INPUTS // 2)[
            :, : SCREENED_INPUTS // 2
        ]

    proxies = closest(np.stack([sample.cells[name] for name in model.rerouted], axis=1), columns).ravel()
    windows = sample.windows
    changes = []
    for name in targets:
        ends = describe(name, windows.data.windows(name, windows.trajectory, windows.time, 1 + model.lead), 2)
        changes.append(np.nan_to_num(ends[name][-1] - ends[name][0] * (name in sample.cells)))
    return {
        name: list(
            dict.fromkeys([name] * (name in sample.cells) + [inputs[index] for index in (*own, *proxies)])
        )
        for name, own in zip(targets, closest(np.stack(changes, axis=1), columns), strict=True)
    }


def _derivatives(field: Tensor, gridded: list[bool]) -> list[Tensor]:
    """Differences to the next cells, and low spectral derivatives: what most solvers are built on."""
    axes = [axis for axis in range(1, field.dim()) if field.shape[axis] > 1 and gridded[axis - 1]]
    found = [field.roll(shift, axis) - field for axis in axes for shift in (-1, 1)]
    if axes := [axis for axis in axes if field.shape[axis] > 4]:
        spectrum = torch.fft.fftn(field - field.mean(axes, keepdim=True), dim=axes)
        waves = [
            1j
            * torch.fft.fftfreq(field.shape[axis], device=field.device).view(
                -1, *[1] * (field.dim() - 1 - axis)
            )
            for axis in axes
        ]
        for order in range(1, 4 if len(axes) < 3 else 3):
            for factors in itertools.combinations_with_replacement(waves, order):
                found.append(torch.fft.ifftn(spectrum * math.prod(factors), dim=axes).real)
    return found
