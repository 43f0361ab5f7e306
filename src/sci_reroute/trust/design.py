"""The parameters of a small model's step: a polynomial backbone, and a pathway that may be wrong."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.channels import Channels
from sci_reroute.core.correction import DOUBT, WHOLE, Correction, Term, Terms
from sci_reroute.core.fields import Fields
from sci_reroute.core.legendre import Monomial, curved_terms, factors_of
from sci_reroute.core.pathways import add_fields
from sci_reroute.data.survey import Survey
from sci_reroute.data.windows import Windows
from sci_reroute.engine.networks import Polynomial, polynomial_room
from sci_reroute.engine.noise import global_generators
from sci_reroute.trust.polynomials import residuals
from sci_reroute.trust.priors import DOUBT_BESIDE_A_RANGE, is_curved, prior_for
from sci_reroute.trust.runs import Arrays, Runs
from sci_reroute.trust.single_steps import uncorrected

MARGIN = 1.5  # The polynomials go on curving this far out, in half-widths of the data's range.
MOST_DRIVER_TERMS = 180  # Of degree 3 and 4, over all outputs.
NUDGE = 1e-3  # For finite differences.


@dataclass
class Setting:
    """Parameters in physical units. A first axis, if any, has a setting for each row of the batch."""

    weights: Tensor
    sizes: Tensor
    quantiles: Tensor


class Design:
    """The vector theta holds each output's weights on its terms, then the sizes, then the z of each `Between`.

    Args:
        parts: the drivers whose pathways add up to the whole, or else [WHOLE].
        free: the parts that the data may correct. The others stay as the model has them.
        beside: whether the polynomial adds to the model's own backbone, and does not take its place.

    Attributes:
        term, output: for each weight, its index in `terms` and in `outputs`.
        sized: the (part, variable) that each size multiplies. Where there are several parts, WHOLE has one too.
        held: the parameters that are not fitted, although they are in doubt.
        curved: the parameters that a linear model lacks.
        added: the weights of terms that the pathway lacks.
    """

    def __init__(
        self,
        windows: Windows,
        runs: Runs,
        parts: list[str],
        free: Collection[str],
        device: torch.device,
        beside: bool,
    ) -> None:
        self.model = model = windows.model
        self.parts, self.dtype, self.device, self.outputs = parts, windows.dtype, device, runs.outputs
        self.surveys, self.scales = windows.surveys, np.array([windows.scale(name) for name in runs.outputs])
        self.gains = {part: 1.0 if part in free else model.gains[part or model.rerouted[0]] for part in parts}
        self.beside, self.kept = beside, None if free or beside else model.posterior.correction
        self.start = np.array([0.0 if free else quantile for quantile in model.quantiles])
        self.names = {key: name for name in model.inputs for key in model.lags_of(name)}

        fields = self.tensors(runs.fields)
        with self.quantiles(torch.from_numpy(self.start)):
            written = {part: self._written(fields, part) for part in parts}
            self._choose_terms(fields, written, free)
        self.sized = [(part, name) for part in parts for name in written[part]]
        shared = [
            name
            for name in model.outputs + model.inputs
            if sum(name in each for each in written.values()) > 1
        ]
        self.sized += [(WHOLE, name) for name in dict.fromkeys(shared)]
        self.sizes = slice(len(self.term), len(self.term) + len(self.sized))
        self.count = self.sizes.stop + len(self.start)
        self.held = np.zeros(self.count, bool)
        self.held[self.sizes] = [
            part not in free and not (part == WHOLE and len(free) == len(parts)) for part, _ in self.sized
        ]
        self.held[self.sizes.stop :] = not free
        self.curved = np.zeros(self.count, bool)
        self.curved[: len(self.term)] = [is_curved(self.terms.terms[index]) for index in self.term]
        self.added = np.zeros(self.count, bool)
        self.added[: len(self.term)] = [self.terms.terms[index].is_added for index in self.term]
        found = [self.surveys[name] for name in self.outputs]
        self.rounding = np.array(
            [torch.finfo(self.dtype).eps * (math.hypot(x.mean, x.std) or 1) for x in found]
        )
        by_output = (
            [self.terms.terms[index] for index in self.term[self.output == column]]
            for column in range(len(self.outputs))
        )
        self.prior = prior_for(by_output, self._size_spreads(fields), len(self.start))

    @property
    def is_linear(self) -> bool:
        """Whether the step is linear in theta."""
        return not (len(self.start) or self.model.original.bounds) and self.model.entry == "output"

    def tensors(self, fields: Arrays) -> Fields:
        return {key: torch.from_numpy(values).to(self.device, self.dtype) for key, values in fields.items()}

    def setting(self, theta: np.ndarray) -> Setting:
        weights = np.zeros((*theta.shape[:-1], len(self.terms), len(self.outputs)))
        weights[..., self.term, self.output] = theta[..., : self.sizes.start] * self.units
        quantiles = self.start + theta[..., self.sizes.stop :]
        return Setting(*map(torch.tensor, (weights, theta[..., self.sizes], quantiles)))

    def step(self, fields: Arrays, setting: Setting) -> np.ndarray:
        """(row, output) predictions."""
        return self.bounded(self._evaluate(fields, setting)[0])

    def linearise(self, fields: Arrays, theta: np.ndarray, keys: list[str]) -> "Linearised":
        """About theta, and about the inputs named by `keys`."""
        setting = self.setting(theta)
        predicted, features, stretch = self._evaluate(fields, setting)
        by_input = np.empty((*predicted.shape, len(keys)))
        for index, key in enumerate(keys):
            nudge = NUDGE * self.scales[self.outputs.index(self.names[key])] * 10
            by_input[..., index] = (
                self._evaluate(fields | {key: fields[key] + nudge}, setting)[0] - predicted
            ) / nudge
        by_pathway = np.empty((*predicted.shape, self.count - self.sizes.start))
        for index in range(self.sizes.start, self.count):
            nudge = 1 if self.model.entry != "input" and index < self.sizes.stop else 10 * NUDGE
            moved = self._evaluate(fields, self.setting(theta + nudge * (np.arange(self.count) == index)))[0]
            by_pathway[..., index - self.sizes.start] = (moved - predicted) / nudge
        by_pathway, by_input = (np.nan_to_num(each, posinf=0, neginf=0) for each in (by_pathway, by_input))
        return Linearised(self, predicted, features, stretch, by_pathway, by_input)

    def at_a_bound(self, predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Where a prediction and its measurement are both at one limit, which says nothing of how far beyond."""
        bounded = self.bounded(predicted)
        return (bounded != predicted) & ~((targets - bounded) * (bounded - predicted) > 0)

    def correction(self, theta: np.ndarray, terms: np.ndarray, share: float = 1.0) -> Correction:
        """For the (draw, parameter) values of theta, with the weights of those `terms` that any draw uses."""
        setting = self.setting(theta)
        used = np.flatnonzero(terms & setting.weights.any(2).any(0).numpy()).tolist()
        return Correction(
            self.terms.select(used),
            tuple(self.outputs),
            setting.weights[:, used],
            self.sized,
            setting.sizes,
            torch.tensor(theta[:, self.sizes.stop :]),
            share,
        )

    @torch.no_grad()
    def load(self, setting: Setting, net: Polynomial) -> None:
        """Give the backbone's weights to the model's built-in polynomial, which works in normalised units."""
        channels = self.model.original.module
        assert isinstance(channels, Channels)
        keys, terms = list(channels.channels), self.backbone.terms
        for key, (centre, half_width) in self.backbone.ranges.items():
            mean, std = (each[self.names[key]].item() for each in (channels.mean, channels.std))
            net.centre[keys.index(key)], net.half_width[keys.index(key)] = (
                (centre - mean) / std,
                half_width / std,
            )
        net.factors.zero_()[:, : len(terms)] = factors_of(
            (tuple(map(keys.index, term.factors)) for term in terms), len(keys)
        )
        net.weight.zero_()
        for name, weights in zip(self.outputs, setting.weights[: len(terms)].T.clone(), strict=True):
            weights[0] += (
                0 if name in self.model.state else self.surveys[name].mean - channels.mean[name].item()
            )
            net.weight[: len(terms), channels.outputs.index(name)] = (
                weights / channels.output_scale[name].item()
            )

    @contextmanager
    def quantiles(self, values: Tensor) -> Iterator[None]:
        own, self.model.quantiles = self.model.quantiles, values.tolist()
        try:
            yield
        finally:
            self.model.quantiles = own

    def _evaluate(self, arrays: Arrays, setting: Setting) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The predictions, the terms' values, and the factor on the backbone's part of each output."""
        model, fields = self.model, self.tensors(arrays)
        quantiles = setting.quantiles.mean(0) if setting.quantiles.dim() > 1 else setting.quantiles
        with self.quantiles(quantiles):
            parts = {part: model.pathway_at(fields, part or None) for part in self.parts}
            parts = {part: {key: x.double() for key, x in each.items()} for part, each in parts.items()}
            added = add_fields(
                *({key: self.gains[part] * x for key, x in parts[part].items()} for part in parts)
            )
            parts = {WHOLE: add_fields(*parts.values())} | parts
            for (part, name), size in zip(self.sized, setting.sizes.to(self.device).unbind(-1), strict=True):
                for key in parts[part].keys() & model.lags_of(name):
                    added[key] = added[key] + size * parts[part][key]
            exact = {key: torch.from_numpy(values).to(self.device) for key, values in arrays.items()}
            features = self.terms(model, fields, torch.float64).nan_to_num(0, 0, 0)
            offsets = dict.fromkeys(self.outputs, torch.zeros((), device=self.device))
            if self.kept is not None:
                added = add_fields(added, self.kept.increments(model, fields))
                offsets = self.kept.added_to(offsets, model, fields)
        if self.beside:
            predicted = (
                self._frozen_step(fields, added) + (features[:, None] @ setting.weights.to(self.device))[:, 0]
            )
            return predicted.cpu().numpy(), features.cpu().numpy(), np.ones(predicted.shape)
        if model.entry == "input":
            exact = add_fields(exact, {key: x for key, x in added.items() if key in exact})
            features[:, : len(self.backbone)] = self.backbone(model, exact)
            added = {name: x for name, x in added.items() if name not in exact}
        weights, own = setting.weights.to(self.device), len(self.backbone)
        change, corrected = (
            (features[:, None, part] @ weights[..., part, :])[:, 0] for part in (slice(own), slice(own, None))
        )
        stretch = torch.ones_like(change)
        for index, name in enumerate(self.outputs):
            if name not in model.state:
                change[:, index] += self.surveys[name].mean
            corrected[:, index] += exact.get(name, 0) + offsets[name]
            (stretch if model.entry == "scale" else corrected)[:, index] += added.get(name, 0)
        return (stretch * change + corrected).cpu().numpy(), features.cpu().numpy(), stretch.cpu().numpy()

    def _frozen_step(self, fields: Fields, increments: Fields) -> Tensor:
        for generator in global_generators(self.device):
            generator.manual_seed(0)  # Or noise would swamp the finite differences.
        with uncorrected(self.model):
            predicted = self.model.predict_with(
                fields, {key: x.to(self.dtype) for key, x in increments.items()}
            )
        return torch.stack([predicted[name] for name in self.outputs], 1).double()

    def bounded(self, predicted: np.ndarray) -> np.ndarray:
        if not self.model.original.bounds:
            return predicted
        ends = (self.model.original.bounds.get(name, (None, None)) for name in self.outputs)
        return np.stack([each.clip(*limits) for each, limits in zip(predicted.T, ends, strict=True)], 1)

    def _written(self, fields: Fields, part: str) -> dict[str, float]:
        """The spread of the part's increment to each variable that it moves."""
        found = self.model.pathway_at(fields, part or None)
        known = (*self.outputs, *self.model.inputs)
        moved = {name: x.double() for name, x in found.items() if name in known and x.any()}
        return {name: x.std(correction=0).item() or x.abs().max().item() for name, x in moved.items()}

    def _choose_terms(
        self, fields: Fields, written: dict[str, dict[str, float]], free: Collection[str]
    ) -> None:
        model, outputs = self.model, self.outputs
        varying = {key: name for key, name in self.names.items() if self.surveys[name].std > 0}
        ranges = {key: _range_of(self.surveys[name]) for key, name in varying.items()}
        seen = [key for key, name in varying.items() if name not in model.rerouted]
        free = [part for part in free if written[part]]
        owners = {
            key: name if name in self.parts else WHOLE for key, name in varying.items() if key not in seen
        }
        keys = seen + [key for key, part in owners.items() if part in free]

        straight = [(), *((index,) for index in range(len(seen)))]
        room = polynomial_room(len(self.names), len(outputs)) - len(straight)
        terms = [
            Term("backbone", tuple(seen[i] for i in each))
            for each in straight + curved_terms(len(seen), room)
        ]
        self.backbone = Terms(terms, ranges, {})
        far = {name: _far_from(model.reference[name], self.surveys[name]) for name in model.rerouted}
        for part in free:
            terms += [Term("shape", (), part, name) for name in written[part] if part]
            terms += [Term("pathway", (), part, name) for name in written[part]]
            terms += [Term("pathway", (key,), part, name) for name in written[part] for key in seen]
        driven: list[Monomial] = [(index,) for index in range(len(seen), len(keys))]
        driven += curved_terms(len(keys), 10**4, [2], len(seen))
        driven += curved_terms(len(keys), min(60, MOST_DRIVER_TERMS // len(outputs)), [3, 4], len(seen))
        terms += [Term("driver", tuple(keys[i] for i in each), owners[keys[each[-1]]]) for each in driven]

        self.terms = Terms(terms, ranges, far)
        values = self.terms(model, fields, torch.float64).cpu().numpy()
        values[:, ~np.isfinite(values).all(0)] = 0  # A shape that is not defined at every state is left out.
        sizes = np.sqrt((values**2).mean(0))
        new = residuals(values[:, : len(straight)], values[:, len(self.backbone) :]).std(0)
        directions = values / np.where(sizes > 0, sizes, 1)
        same = np.abs(directions.T @ directions) > (1 - 1e-9) * len(values)
        chosen, units = [], []
        for column, name in enumerate(outputs):
            own = list(range(len(self.backbone)))
            units += [self.scales[column]] * len(own)
            # Its own pathway is covered by a size.
            plain = [i for i, term in enumerate(terms) if term.kind == "pathway" and not term.factors]
            taken = [i for i in plain if terms[i].variable == name and model.entry == "output"]
            for index, term in list(enumerate(terms))[len(own) :]:
                if term.kind == "shape":
                    if new[index - len(self.backbone)] > 1e-4 * sizes[index]:
                        own.append(index)
                        units.append(self.scales[column] / values[:, index].std())
                elif sizes[index] > 0 and not same[index, taken].any() and self._suits(term, name):
                    own.append(index)
                    taken.append(index)
                    units.append(self._effect(written[term.driver], name) / sizes[index])
            chosen += [(index, column) for index in own]
        self.term, self.output = np.array(chosen).T
        self.units = np.array(units)

    def _suits(self, term: Term, output: str) -> bool:
        return term.kind == "driver" or not term.factors or term.variable == output

    def _effect(self, written: dict[str, float], output: str) -> float:
        """The size of a part's effect on an output or, if it has none there, one as large as its others."""
        scale = self.scales[self.outputs.index(output)]
        if self.model.entry == "scale":
            return scale * max(written.values())
        if output in written:
            return written[output]
        scales = {name: found.std for name, found in self.surveys.items()} | dict(
            zip(self.outputs, self.scales, strict=True)
        )
        return scale * max(spread / (scales[name] or spread) for name, spread in written.items())

    def _size_spreads(self, fields: Fields) -> np.ndarray:
        ends = []
        for shift in (0, 1):
            with self.quantiles(
                torch.from_numpy(self.start + shift * (1 + np.arange(len(self.start))) ** -0.5)
            ):
                ends.append({part: self.model.pathway_at(fields, part or None) for part in dict(self.sized)})
        stated = [not torch.equal(ends[0][part][name], ends[1][part][name]) for part, name in self.sized]
        halved = [len(self.parts) > 1 and (WHOLE, name) in self.sized for _, name in self.sized]
        return np.where(stated, DOUBT_BESIDE_A_RANGE, DOUBT * np.where(halved, math.sqrt(0.5), 1))


@dataclass
class Linearised:
    """One step at each row: its predictions, and their slopes in the pathway's parameters and in the state."""

    design: Design
    predicted: np.ndarray
    features: np.ndarray
    stretch: np.ndarray
    by_pathway: np.ndarray
    by_state: np.ndarray

    def change(self, moved: np.ndarray) -> np.ndarray:
        """(row, output): what a small change in theta does."""
        weights, own = self.design.setting(moved).weights.numpy(), len(self.design.backbone)
        added = self.features[:, own:] @ weights[own:] + self.by_pathway @ moved[self.design.sizes.start :]
        return self.stretch * (self.features[:, :own] @ weights[:own]) + added

    def slopes(self, rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """(*rows.shape, output, parameter) for the parameters that `kept` marks."""
        design = self.design
        weights, others = kept[: design.sizes.start], kept[design.sizes.start :]
        term, output, units = design.term[weights], design.output[weights], design.units[weights]
        slopes, features = np.zeros((*rows.shape, len(design.outputs), kept.sum())), self.features[rows]
        for column in range(len(design.outputs)):
            own = slice(*np.searchsorted(output, [column, column + 1]))
            slopes[..., column, own] = features[..., term[own]] * units[own]
            if design.model.entry == "scale":
                scaled = own.start + np.flatnonzero(term[own] < len(design.backbone))
                slopes[..., column, scaled] *= self.stretch[rows, column, None]
        slopes[..., len(term) :] = self.by_pathway[rows][..., others]
        return slopes


def _range_of(found: Survey) -> tuple[float, float]:
    """A centre and half-width. They are rounded to a twentieth of the spread, so as to hold no measured value."""
    grain = found.std / 20
    centre = found.mean + grain * round(((found.low + found.high) / 2 - found.mean) / grain)
    return centre, MARGIN * grain * math.ceil((found.high - found.low) / 2 / grain)


def _far_from(reference: object, found: Survey) -> float:
    """A value that the data cover, on the other side of their mean."""
    above = torch.as_tensor(reference).double().mean() > found.mean
    return found.mean + ((found.low if above else found.high) - found.mean) * math.sqrt(0.5)
