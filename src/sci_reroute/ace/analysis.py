"""What is made of a what-if's runs: time means, effects and their significance, diagnostics and the report."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from sci_reroute.ace import results
from sci_reroute.climate.comparison import GLOBE, SCENARIO, Comparison, Maps, compare
from sci_reroute.climate.diagnostics import Experiment, diagnose, net_flux
from sci_reroute.climate.extremes import read_extremes
from sci_reroute.climate.levels import on_pressure_levels
from sci_reroute.climate.scenarios import HISTORICAL
from sci_reroute.climate.seas import greens_function
from sci_reroute.climate.significance import Estimate
from sci_reroute.data.drafts import draft_of
from sci_reroute.data.files import open_dataset, write_table
from sci_reroute.engine.labelling import COUNTERFACTUAL, FACTUAL
from sci_reroute.engine.ledger import Ledger
from sci_reroute.engine.stores import netcdf_writing
from sci_reroute.errors import ReRouteError

if TYPE_CHECKING:
    from sci_reroute.ace.question import Question

SPACE = ("lat", "lon")
STATISTICS = ["effect", "standard_error", "p_value", "significant"]
COLUMNS = ["model", "scenario", "quantity", "units", "value", "low", "high", "significant", "to_settle"]
GREENS, GLOBAL_MEAN = "greens_function", "global mean of "
MOST_SCENARIOS_SHOWN = 4


def analyse(
    folder: str | PathLike[str], *, spin_up_days: float = 0, levels: Sequence[float] = (), report: bool = True
) -> pd.DataFrame:
    """Make a finished what-if's means, tests and report again, with another spin-up or on pressure levels.

    Returns:
        The diagnostics and the global mean of each effect, with 95% intervals, as in `diagnostics.csv`.

    Examples:
        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> answers = rr.ace.what_if(model, "era5/", "doubled/", co2="2x", steps=4,
        ...                          variables=["ULWRFtoa", "USWRFtoa"], report=False)
        >>> diagnostics = rr.ace.analyse("doubled/", report=False)
        >>> "effective radiative forcing" in set(diagnostics["quantity"])
        True
    """
    folder = Path(folder)
    if missing := [name for name in (results.TIME_MEANS, results.SETTING) if not (folder / name).is_file()]:
        raise ReRouteError(f"Expected the {missing[0]} of a finished what-if in {folder}, found none.")
    with Ledger(folder).locked():
        return Analysis(folder, spin_up_days).write(levels, report)


def write_setting(folder: Path, question: "Question") -> None:
    """What the analysis needs besides the runs, so that it can be made again without the model or the data."""
    ace, first = question.ace, question.given.isel(trajectory=0, time=0, drop=True)
    setting = xr.Dataset({name: first[name] for name in ("land_fraction", "ocean_fraction") if name in first})
    if (
        question.patches
        and question.co2 == [HISTORICAL]
        and not question.sst_offset
        and question.pattern is None
    ):
        setting["patches"] = xr.Variable.concat(list(question.patches.values()), "patch")
    facts = {
        "labels": question.labels,
        "experiments": [dataclasses.asdict(each) for each in question.experiments],
        "stds": {name: float(ace.stds[name]) for name in ace.outputs},
        "step_seconds": ace.grid.timestep.total_seconds(),
        "ak": ace.grid.ak.tolist(),
        "bk": ace.grid.bk.tolist(),
        "revision": ace.revision,
    }
    with draft_of(folder / results.SETTING) as draft, netcdf_writing():
        setting.drop_encoding().assign_attrs(facts=json.dumps(facts)).to_netcdf(draft)


class Analysis:
    def __init__(self, folder: Path, spin_up_days: float) -> None:
        self.folder, self.answers = folder, results.open_results(folder)
        self.question = results.read_settings(folder / results.QUESTION)
        with open_dataset(folder / results.SETTING) as setting:
            self.setting = setting.load()
        self.facts = json.loads(self.setting.attrs["facts"])
        self.labels: list[str] = self.facts["labels"]
        self.experiments = [Experiment(**each) for each in self.facts["experiments"]]
        self.land = self.setting.get("land_fraction")
        arms = {
            model: (each.factual, each.counterfactual if self.labels else None)
            for model, each in self.answers.items()
        }
        self.scenarios = list(compare(arms, self.land, spin_up_days).values())
        self.first = next(iter(self.scenarios[0].values()))
        self.discarded = int(self.first.steps[: self.first.first].sum())

    def write(self, levels: Sequence[float], report: bool) -> pd.DataFrame:
        """The time means land last, and their presence marks the what-if as finished."""
        if levels:
            self._write_levels(levels)
        if self.question.get("extremes and thresholds"):
            self._write_extremes()
        with draft_of(self.folder / results.TIME_MEANS) as draft:
            self._write_maps(draft)
            table = pd.DataFrame(list(self._rows()) if self.labels else [], columns=COLUMNS)
            if self.labels:
                write_table(table, self.folder / results.DIAGNOSTICS)
            if report:
                self._write_report()
        return table

    def _write_maps(self, means_path: Path) -> None:
        facts = {"steps": self.question["steps"], "step_seconds": self.facts["step_seconds"]}
        facts["spin_up_steps"] = self.discarded
        means = _Appended(means_path, "means over all steps after init_time and the spin-up", facts)
        if not self.labels:
            for name in self.first.names:
                means.add(self._time_means(name, self._maps(name)))
            return means.flush()
        with draft_of(self.folder / results.EFFECTS) as draft:
            effects = _Appended(
                draft, "counterfactual minus factual time means, and their significance", facts
            )
            for name in self.first.names:
                maps = self._maps(name)
                means.add(self._time_means(name, maps))
                effects.add(self._effects(name, maps))
            if greens := self._greens_functions():
                attributes = {
                    "units": "W m-2 K-1",
                    "long_name": "global net flux for each kelvin of ocean-mean warming",
                }
                effects.add(xr.DataArray(list(greens.values()), None, ("model", *SPACE), GREENS, attributes))
            effects.flush()
        return means.flush()

    def _maps(self, name: str) -> list[list[Maps]]:
        """Over model and scenario."""
        return [[each[model].maps(name) for each in self.scenarios] for model in self.answers]

    def _time_means(self, name: str, maps: list[list[Maps]]) -> xr.DataArray:
        values = np.array(
            [[own[0].factual, *(each.counterfactual for each in own if self.labels)] for own in maps],
            np.float32,
        )
        like = self.first.factual[name].isel(time=0, drop=True).drop_vars(SCENARIO, errors="ignore")
        coordinates = dict(like.coords) | {"model": list(self.answers), "run": [FACTUAL, *self.labels]}
        attributes = like.attrs | {
            "cell_methods": "time: mean",
            "normalisation_std": self.facts["stds"][name],
        }
        shape = (*values.shape[:2], *like.shape)
        return xr.DataArray(
            values.reshape(shape), coordinates, ("model", "run", *like.dims), name, attributes
        )

    def _effects(self, name: str, maps: list[list[Maps]]) -> xr.DataArray:
        found = [[each.effect for each in own] for own in maps]
        values = [[[each.mean, each.error, each.p_value, each.significant] for each in own] for own in found]
        like = self.first.factual[name]
        coordinates: dict[str, Any] = {
            "model": list(self.answers),
            "run": self.labels,
            "statistic": STATISTICS,
        }
        coordinates |= {axis: like[axis].variable for axis in SPACE}
        attributes = {"units": like.attrs.get("units", ""), "long_name": f"effect on {name}"}
        return xr.DataArray(np.array(values, np.float32), coordinates, list(coordinates), name, attributes)

    def _greens_functions(self) -> dict[str, np.ndarray]:
        if "patches" not in self.setting or net_flux(self.first) is None:
            return {}
        sea = self.setting.get("ocean_fraction", 1.0 if self.land is None else 1 - self.land)
        area, found = self.first.regions[GLOBE] * np.asarray(sea), {}
        for model in self.answers:
            runs: list[Any] = [each[model] for each in self.scenarios]
            responses = np.array([run.mean(net_flux(run)).mean for run in runs])
            found[model] = greens_function(self.setting["patches"].values, responses, area)
        return found

    def _rows(self) -> Iterator[list[Any]]:
        for label, experiment, runs in zip(self.labels, self.experiments, self.scenarios, strict=True):
            for model, run in runs.items():
                for quantity, units, found in diagnose(run, experiment):
                    yield [model, label, quantity, units, *_verdict(run, found)]
                for name in run.names:
                    found, units = (
                        run.mean(run.means(name).series[GLOBE]),
                        run.factual[name].attrs.get("units", ""),
                    )
                    yield [model, label, f"{GLOBAL_MEAN}{name}", units, *_verdict(run, found)]

    def _write_report(self) -> None:
        from sci_reroute.report import climate  # matplotlib takes a second to import.

        names = [Path(text).name if Path(text).is_file() else text for text in self.labels]
        shown = dict(
            zip(names if len(names) > 1 else [None], self.scenarios[:MOST_SCENARIOS_SHOWN], strict=False)
        )
        figures = climate.climate_figures(shown, self.land, self.experiments)
        if greens := self._greens_functions():
            figures = climate.greens_figure(greens, self.first, self.land) | figures
        starts = self.question["starts"]
        facts = {
            "Starts": starts[0] if len(starts) == 1 else f"{len(starts)}, from {starts[0]} to {starts[-1]}"
        }
        facts["Spin-up"] = (
            f"{self.discarded * self.facts['step_seconds'] / 86400:g} days, left out of the time means"
        )
        facts |= {"Checkpoint": self.facts["revision"]} if self.facts["revision"] else {}
        if len(names) > MOST_SCENARIOS_SHOWN:
            facts["Figures"] = (
                f"of the first {MOST_SCENARIOS_SHOWN} scenarios. {results.EFFECTS} has all {len(names)}."
            )
        asked = [name.removeprefix(f"{HISTORICAL}, ") for name in names]
        asked = [name if name.startswith(("SST", "patch")) else f"CO2 {name}" for name in asked]
        title = " or ".join(asked) if len(asked) <= MOST_SCENARIOS_SHOWN else f"{len(asked)} scenarios"
        next(iter(self.answers.values())).report(
            self.folder / results.REPORT,
            title=f"What if: {title}" if names else None,
            variables=[],
            figures=figures,
            tables={"Diagnostics": table} if len(table := headline(self.folder)) else {},
            provenance=facts | {"Ocean": self.question["ocean"], "Caution": results.CAUTION},
        )

    def _write_levels(self, levels: Sequence[float]) -> None:
        ak, bk = (np.array(self.facts[name]) for name in ("ak", "bk"))
        for model, answer in self.answers.items():
            arms = {FACTUAL: answer.factual.isel({SCENARIO: 0}, missing_dims="ignore", drop=True)}
            arms |= {COUNTERFACTUAL: answer.counterfactual} if self.labels else {}
            groups = {
                arm: on_pressure_levels(run.drop_encoding(), ak, bk, levels).assign_attrs(
                    results.global_attributes(f"{arm} run of the {model} model, on pressure levels")
                )
                for arm, run in arms.items()
            }
            with draft_of(self.folder / f"{model}{results.LEVELS}") as draft, netcdf_writing():
                xr.DataTree.from_dict(groups).to_netcdf(draft)

    def _write_extremes(self) -> None:
        (split, count), models = self.question["split over ranks"], []
        for model in self.answers:
            paths = [results.part_path(self.folder, model, index, count) for index in range(count)]
            parts = [read_extremes(path.with_suffix(results.EXTREMES_SO_FAR))[1] for path in paths]
            arms = [xr.concat([part[arm] for part in parts], split) for arm in sorted(parts[0], reverse=True)]
            runs = [
                arm.drop_vars(SCENARIO).rename({SCENARIO: "run"})
                if SCENARIO in arm.dims
                else arm.expand_dims("run")
                for arm in arms
            ]
            models.append(xr.concat(runs, "run").assign_coords(run=[FACTUAL, *self.labels]))
        whole = (
            xr.concat(models, "model")
            .assign_coords(model=list(self.answers))
            .transpose("model", "run", ..., "year", *SPACE)
        )
        with draft_of(self.folder / results.EXTREMES) as draft, netcdf_writing():
            whole.drop_encoding().assign_attrs(results.global_attributes("each year's extremes")).to_netcdf(
                draft
            )


class _Appended:
    """A netCDF file that is written a few variables at a time, since all of them may not fit in memory."""

    MOST_BYTES = 2**26

    def __init__(self, path: Path, title: str, facts: dict[str, Any]) -> None:
        self.path, self.attributes = path, results.global_attributes(title) | facts
        self.waiting: list[xr.DataArray] = []
        self.mode: Any = "w"

    def add(self, values: xr.DataArray) -> None:
        self.waiting.append(values)
        if sum(each.nbytes for each in self.waiting) > self.MOST_BYTES:
            self.flush()

    def flush(self) -> None:
        with netcdf_writing():
            variables = {each.name: each.variable for each in self.waiting}
            coordinates = self.waiting[0].coords if self.waiting else {}
            xr.Dataset(variables, coordinates, self.attributes).drop_encoding().to_netcdf(
                self.path, self.mode
            )
        self.waiting, self.mode = [], "a"


def headline(folder: Path) -> pd.DataFrame:
    """The diagnostics as text, without the plain global means: each with its 95% interval, and what would settle it."""
    if not (folder / results.DIAGNOSTICS).is_file():
        return pd.DataFrame()
    table = pd.read_csv(folder / results.DIAGNOSTICS, dtype={"units": str, "to_settle": str})
    table = table[~table["quantity"].str.startswith(GLOBAL_MEAN)]
    widths = (table["high"] - table["low"]) / 2
    values = [
        f"{value:+.3g}{'' if np.isnan(width) else f' ± {width:.2g}'} {'' if units == '1' else units}".strip()
        for value, width, units in zip(table["value"], widths, table["units"], strict=True)
    ]
    notes = table["to_settle"].fillna("")
    text = table[["scenario", "model", "quantity"]].assign(
        **{"value, 95%": values, "to tell it from noise": notes}
    )
    return text.loc[
        :, [name for name in text if text[name].nunique() > 1 or name not in ("scenario", "model")]
    ]


def _verdict(run: Comparison, found: Estimate) -> list[Any]:
    mean, width = float(found.mean), float(found.half_width)
    return [mean, mean - width, mean + width, bool(found.significant), run.remedy(found)]
