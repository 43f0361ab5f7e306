"""Which setting reaches my target?"""

import logging
import math
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
import xarray as xr

from sci_reroute.api.answer import Answer
from sci_reroute.api.solution import Goal, Solution
from sci_reroute.api.what_if import what_if
from sci_reroute.core.emulator import Emulator
from sci_reroute.data import units
from sci_reroute.data.forcing import Forcing
from sci_reroute.data.intervention import MEMBER
from sci_reroute.data.layout import trajectories_for
from sci_reroute.data.space import checked_cell_weights, on_axes_of
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.engine.rollout import BlowUp
from sci_reroute.engine.search import Scan, search
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.fast import Precision

POINTS = (33, 9, 5, 4, 3, 3)  # On each axis of the first sweep, by the number of drivers.
MOST_POINTS = 100_000
TOLERANCE = 1e-3
BYTES_PER_SWEEP = 2**28
TRIAL = "trial setting"

log = logging.getLogger(__name__)


def solve(
    model: Emulator,
    data: xr.Dataset,
    vary: Mapping[str, Any],
    target: Mapping[str, Any],
    steps: int | None = None,
    *,
    shared: bool = False,
    do: Mapping[str, Any] | None = None,
    tolerance: Mapping[str, float] | None = None,
    points: int | None = None,
    warn: bool = True,
    cell_weights: Any = None,
    start: Any = 0,
    members: Any = None,
    seed: int = 0,
    batch_size: int | None = None,
    precision: Precision | None = "default",
    compile: bool | None = None,
    device: str | torch.device | None = None,
) -> Solution:
    """For each trajectory, the steady setting of some drivers at which outputs reach a target at the last step.

    It sweeps the range with `what_if`, and then narrows in with more sweeps, so it needs no gradients. An
    output is averaged over space and over members. Of several settings, it takes the nearest to the factual one.

    Args:
        vary: the `(low, high)` of each driver that may change: numbers, or text with a unit.
        target: for each output, a number, text with a unit, or a DataArray over `trajectory`.
        shared: find one setting for all trajectories, at which their mean reaches the target.
        do: changes to other drivers, which hold throughout.
        tolerance: for each output, how near is near enough. By default, a thousandth of the target or of
            the first sweep's lower-quartile miss, whichever is less.
        points: on each axis of the first sweep. A feature narrower than their spacing can be missed.
        warn: log a warning if the target is not reached.
        cell_weights: for the mean over space, as in `evaluate`. The other keywords are those of `what_if`.

    Examples:
        >>> import sci_reroute as rr, xarray as xr
        >>> tank = rr.Emulator(lambda f: {"level": 0.5 * f["level"] + f["inflow"]}, ["level", "inflow"], ["level"])
        >>> data = xr.Dataset({"level": 0.0, "inflow": 1.0})
        >>> found = rr.solve(tank, data, vary={"inflow": (0, 5)}, target={"level": 3.5}, steps=3)
        >>> found.reached, round(found.setting["inflow"].item(), 4)
        (True, 2.0)
    """
    options = {"start": start, "members": members, "seed": seed, "batch_size": batch_size}
    options |= {"precision": precision, "compile": compile, "device": device}
    problem = _Problem(model, data, vary, target, steps, shared, do, cell_weights, options)
    axes = len(problem.ranges)
    count = POINTS[axes - 1] if points is None else points
    require_count(count, "points", least=2, most=int(MOST_POINTS ** (1 / axes)))
    given = _tolerances(tolerance, list(problem.targets))

    scan = Scan.of(problem.misses, axes, len(problem.wanted), count)
    if problem.blow_up and np.isnan(scan.misses).all():
        raise problem.blow_up
    size, typical = np.abs(problem.wanted), np.nanquantile(np.abs(scan.misses), 0.25, axis=0)
    usual = TOLERANCE * np.where(size > 0, np.minimum(size, typical), typical)
    rounding = 16 * torch.finfo(problem.forcing.dtype).eps * size
    allowed = np.where(np.isnan(given), np.maximum(usual, rounding).clip(min=1e-30), given)
    setting = problem.settings(search(problem.misses, scan, allowed, problem.home)[None]).isel({TRIAL: 0})

    answer = what_if(model, data, problem.do_with(setting), steps, progress=False, **options)
    goal = Goal(problem.ranges, problem.labelled(problem.wanted), problem.labelled(allowed), scan)
    solution = Solution(setting, answer, goal, problem.outcome)
    if warn and not solution.reached:
        log.warning(solution.headline)
    return solution


class _Problem:
    """The query as a function from points of the unit cube to misses."""

    def __init__(
        self,
        model: Emulator,
        data: xr.Dataset,
        vary: Any,
        target: Any,
        steps: int | None,
        shared: bool,
        do: Any,
        cell_weights: Any,
        options: dict[str, Any],
    ) -> None:
        self.model, self.data, self.steps, self.options = model, data, steps, options
        self.trajectories = runs = trajectories_for(model, data)
        self.forcing = Forcing(model, runs, do, steps, options["start"], ragged=steps is None)
        self.do = dict(do or {})
        _require_names(vary, "vary", "driver to (low, high)", len(POINTS))
        _require_names(target, "target", "output to value", len(model.outputs))
        model.require_drivers(vary, "vary", also=model.prescribed)
        if twice := [name for name in vary if name in self.do]:
            raise ReRouteError(f"Expected {twice[0]!r} to be varied or set, found both.")
        if sweep := list(self.forcing.intervention.sweep):
            raise ReRouteError(
                f"Expected one value of each driver that is set, found a sweep along {sweep[0]!r}."
            )
        if unknown := [name for name in target if name not in model.outputs]:
            raise ReRouteError(
                f"target names {unknown[0]!r}. Expected one of the outputs {list(model.outputs)}."
            )
        self.shared = shared or runs.count == 1
        self.ranges = {name: _range(ends, name, self._units(name)) for name, ends in vary.items()}
        self.low, self.high = np.array(list(self.ranges.values())).T
        self.targets = {name: self._target(value, name) for name, value in target.items()}
        self.wanted = np.stack(list(self.targets.values()), -1)
        self.weights = checked_cell_weights(cell_weights, runs.data, runs.space)
        # Only the times at which some trajectory ends are kept.
        self.last = self.forcing.ends.numpy() - 1 + model.lead
        self.every = max(1, int(np.gcd.reduce(self.last)))
        self.blow_up: BlowUp | None = None

    @cached_property
    def home(self) -> np.ndarray:
        """The factual setting, at the first step that the intervention changes."""
        feeds, first = {feed.name: feed for feed in self.forcing.feeds}, self.forcing.start
        factual = [self.forcing.read(feeds[name], first, first + 1)[0, 0] for name in self.ranges]
        means = [each.reshape(len(each), -1).nanmean(1).expand(self.trajectories.count) for each in factual]
        home = np.nan_to_num((torch.stack(means, -1).numpy() - self.low) / (self.high - self.low), nan=0.5)
        return home.mean(0, keepdims=True) if self.shared else home

    def settings(self, points: np.ndarray) -> xr.Dataset:
        values = (self.low * (1 - points) + self.high * points).clip(self.low, self.high)
        return self.labelled(values, list(self.ranges), TRIAL)

    def do_with(self, setting: xr.Dataset) -> dict[str, Any]:
        return self.do | {name: setting[name] for name in self.ranges}

    def labelled(self, values: np.ndarray, names: list[str] | None = None, *dims: str) -> xr.Dataset:
        """From (*dims, problem, name). By default the names are the targets."""
        found = xr.Dataset(coords={TRAJECTORY: [0] if self.shared else self.trajectories.labels})
        for index, name in enumerate(names or self.targets):
            unit = self._units(name)
            found[name] = (*dims, TRAJECTORY), values[..., index], {"units": unit} if unit else {}
        return found.isel({TRAJECTORY: 0}, drop=True) if self.shared else found

    def misses(self, points: np.ndarray) -> np.ndarray:
        """A sweep is halved until it fits in memory, and until the settings that blow up stand alone."""
        runs = self.trajectories
        values = runs.count * math.prod(runs.grid) * len(self.targets) * (1 + self.last.max() // self.every)
        if len(points) == 1 or len(points) * values * self.forcing.dtype.itemsize <= BYTES_PER_SWEEP:
            try:
                found = self.outcome(self._sweep(points).counterfactual, self.every)
                outcomes = np.stack([found[name].transpose(TRIAL, ...) for name in self.targets], -1)
                return outcomes.reshape(len(points), *self.wanted.shape) - self.wanted
            except BlowUp as error:
                self.blow_up = self.blow_up or error
                if len(points) == 1:
                    return np.full((1, *self.wanted.shape), np.nan)
        return np.concatenate([self.misses(part) for part in np.array_split(points, 2)])

    def outcome(self, results: xr.Dataset, every: int = 1) -> xr.Dataset:
        """The targeted outputs at each trajectory's last step, averaged over members and space."""
        found = xr.Dataset()
        for name in self.targets:
            source = self.trajectories.sources.get(name)
            values = results[source.variable].sel(source.component, drop=True) if source else results[name]
            if TIME in values.dims:
                last = {TIME: self.last // every, TRAJECTORY: np.arange(len(self.last))}
                values = values.isel({dim: xr.Variable(TRAJECTORY, index) for dim, index in last.items()})
            values = values.reset_coords(drop=True).astype(float)
            space = [dim for dim in self.trajectories.space if dim in values.dims]
            if self.weights is not None and set(self.weights.dims) <= set(space):
                values = values.weighted(self.weights).mean(space)
            over = [MEMBER, *space, *[TRAJECTORY] * self.shared]
            found[name] = values.mean([dim for dim in over if dim in values.dims])
            found[name].attrs = {"units": unit} if (unit := self._units(name)) else {}
        return found

    def _sweep(self, points: np.ndarray) -> Answer:
        trials = self.settings(points).assign_coords({TRIAL: np.arange(len(points))})
        kept: dict[str, Any] = {"variables": list(self.targets), "every": self.every, "progress": False}
        return what_if(self.model, self.data, self.do_with(trials), self.steps, **kept, **self.options)

    def _units(self, name: str) -> str | None:
        known = self.trajectories.arrays[name].attrs if name in self.trajectories.arrays else {}
        return known.get("units") or self.model.record.get("layout", {}).get("units", {}).get(name)

    def _target(self, value: Any, name: str) -> np.ndarray:
        what, runs = f"the target of {name!r}", self.trajectories
        if not isinstance(value, xr.DataArray):
            return np.full(1 if self.shared else runs.count, _number(value, what, self._units(name)))
        if set(value.dims) - {TRAJECTORY} or (self.shared and value.size > 1):
            expected = "one number" if self.shared else f"one number, or one for each {TRAJECTORY}"
            raise ReRouteError(f"Expected {what} to be {expected}, found the sizes {dict(value.sizes)}.")
        value = on_axes_of(
            units.convert_array(value, self._units(name), name), name, runs.data, (TRAJECTORY,)
        )
        numbers = [_number(each, what, None) for each in value.values.ravel().tolist()]
        return np.broadcast_to(numbers, 1 if self.shared else runs.count)


def _require_names(given: Any, what: str, form: str, most: int) -> None:
    if not isinstance(given, Mapping) or not 0 < len(given) <= most:
        raise ReRouteError(
            f"Expected {what} to be a dict from {form}, with 1 to {most} entries, found {given!r:.80}."
        )


def _number(value: Any, what: str, unit: str | None) -> float:
    if isinstance(value, str):
        return units.convert(value, unit, what)
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ReRouteError(f"Expected {what} to be a finite number, found {value!r:.80}.")
    return float(value)


def _range(ends: Any, name: str, unit: str | None) -> tuple[float, float]:
    if isinstance(ends, tuple | list | np.ndarray) and len(ends) == 2:
        low, high = (_number(end, f"the range of {name!r}", unit) for end in ends)
        if low < high:
            return low, high
    raise ReRouteError(
        f"Expected the range of {name!r} to be (low, high), with low below high, found {ends!r:.80}."
    )


def _tolerances(given: Any, names: list[str]) -> np.ndarray:
    """NaN where the default holds."""
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not set(given) <= set(names):
        raise ReRouteError(
            f"Expected tolerance to be a dict for some of the targets {names}, found {given!r:.80}."
        )
    numbers = {name: _number(value, f"the tolerance of {name!r}", None) for name, value in given.items()}
    if any(value <= 0 for value in numbers.values()):
        raise ReRouteError(f"Expected each tolerance to be above zero, found {numbers}.")
    return np.array([numbers.get(name, np.nan) for name in names])
