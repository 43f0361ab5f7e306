"""From the words of an ACE what-if to its forcing and interventions, checked before anything runs."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.ace import hub
from sci_reroute.ace.emulator import SEA_TEMPERATURE, ace_of, co2_name
from sci_reroute.ace.grid import LAT, LON
from sci_reroute.ace.plugin import hash_rerouting
from sci_reroute.ace.reading import Data, open_data, rollout_data
from sci_reroute.climate import seas
from sci_reroute.climate.comparison import SCENARIO, first_kept
from sci_reroute.climate.diagnostics import Experiment
from sci_reroute.climate.extremes import Statistic, parse_statistics
from sci_reroute.climate.levels import whole_profiles
from sci_reroute.climate.scenarios import HISTORICAL, co2_scenario
from sci_reroute.core.emulator import Emulator
from sci_reroute.data.forcing import Forcing
from sci_reroute.data.layout import trajectories_for
from sci_reroute.data.trajectories import TIME, TRAJECTORY
from sci_reroute.engine.recording import Recorder
from sci_reroute.engine.tensor_files import hash_tensors, weights_of
from sci_reroute.errors import ReRouteError, require_count

DAYS_PER_PERIOD = {"day": 1, "month": 30, "year": 365}
MOST_SCENARIOS = 1000
STEADY = 0.1  # The logarithm of CO2's ratio varies by less than this share of itself.


@dataclass
class Question:
    """What the factual run is compared with. There is a scenario for each CO2 and each patch.

    Attributes:
        data, initial, starts, steps, repeat_years: as for `rollout_data`.
        co2: one or several of "historical", "year:1940", "560ppm", "4x", "1%", "random" or a table.
        sst_offset: kelvin added to the prescribed sea surface, in every scenario.
        sst_pattern: likewise a map of kelvin, or twelve monthly ones: a file or a DataArray, on any grid.
        sst_patches: warm patches, each as "LAT,LON" or "LAT,LON,KELVIN".
        members: noise members for each start, of a stochastic model.
        baseline: the unadapted model, to answer the same question.
        mean: "day", "month", "year", a number of steps, or None to keep every step. With several starts,
            months have 30 days and years 365.
        spin_up_days: left out of the time means and their tests.
        levels: pressures in hPa, to write the kept means on.
        extremes: outputs whose highest and lowest step of each year is kept.
        thresholds: conditions such as "TMP2m>35degC", whose days in each year are counted.
        cyclones: track tropical cyclones in every arm as it runs.
    """

    model: Emulator
    data: Data
    co2: str | Sequence[str] = HISTORICAL
    sst_offset: float = 0
    sst_pattern: Any = None
    sst_patches: Sequence[Any] = ()
    initial: Data | None = None
    starts: Sequence[Any] | str | None = None
    steps: int | None = None
    repeat_years: str | None = None
    members: int | None = None
    seed: int = 0
    baseline: Emulator | None = None
    mean: int | str | None = "month"
    variables: Sequence[str] | None = None
    spin_up_days: float = 0
    levels: Sequence[float] = ()
    extremes: Sequence[str] = ()
    thresholds: Sequence[str] = ()
    cyclones: bool = False

    def __post_init__(self) -> None:
        self.ace = ace = ace_of(self.model)
        self.models = _name_models(self.model, self.baseline)
        require_count(self.seed, "seed", least=0)
        if self.members is not None:
            require_count(self.members, "members")
            if self.members > 1 and not ace.stochastic:
                raise ReRouteError(
                    f"This checkpoint draws no noise, so its {self.members} members would be identical. "
                    "Make an ensemble from several starts instead."
                )
        source = hub.folder_in(self.data, hub.FORCING, hub.TRAINING)
        self.record = open_data(self.model, source)
        opened = self.record if source is self.data else self.data  # A repository also has starting states.
        self.given = rollout_data(
            self.model, opened, self.initial, self.starts, self.steps, self.repeat_years
        )
        self.steps = self.given.sizes[TIME] - 1
        if self.given[TIME].dtype.kind == "m" and self.mean in DAYS_PER_PERIOD:
            self.mean = ace.grid.steps_in(DAYS_PER_PERIOD[str(self.mean)])
        self.variables = None if self.variables is None else _listed(self.variables)
        own_units = {name: ace.units[name] for name in ace.outputs}
        self.statistics: list[Statistic] = parse_statistics(
            _listed(self.extremes), _listed(self.thresholds), own_units
        )
        self._intervene()
        self._rehearse()

    @property
    def step_days(self) -> float:
        return self.ace.grid.timestep.total_seconds() / 86400

    def few_open_files(self) -> Any:
        """A context. An open netCDF file may cache 64 MiB a variable, and a run never returns to an old one."""
        most = 4 + 2 * self.given.sizes[TRAJECTORY]
        return xr.set_options(file_cache_maxsize=min(most, xr.get_options()["file_cache_maxsize"]))

    def settings(self) -> dict[str, Any]:
        """All that decides the rollouts, which a resume must repeat."""
        ocean, digest = self.ace.config.ocean, hashlib.sha256()
        if (co2 := self.do.get(co2_name(self.model))) is not None:
            digest.update(co2.values.tobytes())
        for name in self.ace.state:
            digest.update(self.given[name].isel({TIME: 0}, missing_dims="ignore").values.tobytes())
        return {
            "CO2": self.co2,
            "SST offset": self.sst_offset,
            "SST pattern": self.pattern is not None
            and hashlib.sha256(self.pattern.values.tobytes()).hexdigest(),
            "SST patches": list(self.patches),
            "repeated years": self.repeat_years,
            "starts": [str(date) for date in self.given["init_time"].values],
            "steps": self.steps,
            "members": self.members,
            "seed": self.seed,
            "mean": self.mean,
            "variables": self.variables,
            "extremes and thresholds": [each.name for each in self.statistics],
            "cyclones": self.cyclones,
            "ocean": "none" if ocean is None else "slab" if ocean.slab else "prescribed",
            "models": {
                name: hash_tensors(weights_of(each)) + hash_rerouting(each)
                for name, each in self.models.items()
            },
            "starting state or CO2 values": digest.hexdigest(),
        }

    def _intervene(self) -> None:
        """Sets `do`, and for each scenario its entry in `labels` and `experiments`."""
        named = map(str, self.co2 if isinstance(self.co2, list | tuple) else [self.co2])
        self.co2 = list(
            dict.fromkeys(HISTORICAL if text.strip().lower() == HISTORICAL else text for text in named)
        )
        if not isinstance(self.sst_offset, Real) or not math.fabs(self.sst_offset) <= seas.MOST_KELVIN:
            raise ReRouteError(
                f"Expected an SST offset of at most {seas.MOST_KELVIN} K, found {self.sst_offset!r}."
            )
        lat, lon = (self.given[axis].values.astype(float) for axis in (LAT, LON))
        self.pattern: xr.Variable | None = (
            None if self.sst_pattern is None else seas.read_pattern(self.sst_pattern, lat, lon)
        )
        self.patches: dict[str, xr.Variable] = dict(
            seas.patch(text, lat, lon) for text in _listed(self.sst_patches)
        )
        self.pairs: list[tuple[str, str]] = list(itertools.product(self.co2, self.patches or [""]))
        require_count(len(self.pairs), "the number of scenarios", most=MOST_SCENARIOS)
        names = [
            ", ".join(filter(None, [co2 * (co2 != HISTORICAL or not patch), patch]))
            for co2, patch in self.pairs
        ]
        everywhere = [f"SST {self.sst_offset:+g} K"] * bool(self.sst_offset)
        if self.pattern is not None:
            everywhere.append(
                f"SST pattern {Path(self.sst_pattern).name if isinstance(self.sst_pattern, str | Path) else ''}".strip()
            )
        self.labels: list[str] = [", ".join([name, *everywhere]) for name in names]

        do, ratios = {}, dict.fromkeys(self.co2, np.zeros(1))
        if self.co2 != [HISTORICAL]:
            driver, dates = co2_name(self.model), self._dates()
            factual = np.broadcast_to(self.given[driver].values, dates.shape)
            values = {
                text: co2_scenario(text, self.record[driver], factual, dates, self.seed) for text in self.co2
            }
            ratios = {text: np.log(each / factual) for text, each in values.items()}
            do[driver] = xr.DataArray(
                np.stack([values[text] for text, _ in self.pairs]), dims=(SCENARIO, TRAJECTORY, TIME)
            )
        if sea := bool(everywhere or self.patches):
            do |= self._changed_sea()
        several = len(names) > 1
        self.do: dict[str, xr.DataArray] = {
            name: values.assign_coords({SCENARIO: names})
            if several and SCENARIO in values.dims
            else values.isel({SCENARIO: 0}, missing_dims="ignore")
            for name, values in do.items()
        }
        self.labels *= bool(do)
        slab = bool(self.ace.config.ocean and self.ace.config.ocean.slab)
        self.experiments: list[Experiment] = [
            Experiment(bool(ratio.any()), bool(np.ptp(ratio) <= STEADY * np.abs(ratio).mean()), sea, slab)
            for ratio in (ratios[text] for text, _ in self.pairs)
        ]

    def _changed_sea(self) -> dict[str, xr.DataArray]:
        ocean = self.ace.config.ocean
        name = ocean.surface_temperature_name if ocean else SEA_TEMPERATURE
        if name not in (*self.model.prescribed, *self.model.drivers):
            raise ReRouteError(
                "A change of SST needs a prescribed ocean, found a model that computes its own."
            )
        steady, cycle, months = xr.Variable((), float(self.sst_offset)), None, xr.Variable((), 0.0)
        if self.patches:
            steady = steady + xr.Variable.concat([self.patches[patch] for _, patch in self.pairs], SCENARIO)
        if self.pattern is not None and "month" in self.pattern.dims:
            dates = xr.DataArray(self._dates(), dims=(TRAJECTORY, TIME)).dt
            cycle, months = (
                self.pattern,
                (dates.month - 1 + (dates.day - 1 + dates.hour / 24) / dates.days_in_month).variable,
            )
        elif self.pattern is not None:
            steady = steady + self.pattern
        return {name: seas.changed_sea(self.given[name], steady, cycle, months)}

    def _dates(self) -> np.ndarray:
        """Over (trajectory, time)."""
        leads: Any = self.ace.grid.timestep
        return self.given["init_time"].values[:, None] + leads * np.arange(self.given.sizes[TIME])

    def _rehearse(self) -> None:
        """Find mistakes before stopped work is discarded, and before the first model has run for hours."""
        for model in self.models.values():
            Forcing(model, trajectories_for(model, self.given), self.do, 1)
        if unknown := [name for name in self.variables or () if name not in self.model.outputs]:
            raise ReRouteError(
                f"Expected variables among the outputs {list(self.model.outputs)}, found {unknown}."
            )
        if self.levels:
            whole_profiles(self.variables or self.model.outputs, len(self.ace.grid.ak) - 1, self.levels)
        records = Recorder(self.given[TIME].values, 1, (), 1, self.mean)
        lengths = (records.stops - records.starts)[self.mean is None :]
        first_kept(lengths * self.step_days, self.spin_up_days)


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str) else list(values)


def _name_models(model: Emulator, baseline: Emulator | None) -> dict[str, Emulator]:
    if baseline is None:
        return {"rerouted" if model.rerouted else "baseline": model}
    if not model.rerouted or baseline.rerouted:
        raise ReRouteError("Expected a rerouted model, and as its baseline a checkpoint with no pathway.")
    ours, theirs = ace_of(model), ace_of(baseline)
    for what in ("inputs", "outputs", "prescribed"):
        if differing := set(getattr(ours, what)) ^ set(getattr(theirs, what)):
            raise ReRouteError(
                f"Expected the baseline to have the model's {what}, found {sorted(differing)} in one."
            )
    return {"rerouted": model, "baseline": baseline}
