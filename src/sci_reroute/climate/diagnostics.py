"""The standard diagnostics of a climate response, from the global means of an effect.

N is the net downward flux at the top, and T the surface air temperature. Their changes obey N = F + lambda T.
Over fixed seas, N is the effective radiative forcing F (Hansen et al. 2005). Over changed seas under the same
CO2, N / T is the feedback parameter lambda (Cess et al. 1990). Over a slab, a regression of N on T gives both,
and the warming -F / lambda at equilibrium (Gregory et al. 2004).
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sci_reroute.climate.comparison import GLOBE, LAND, OCEAN, Comparison
from sci_reroute.climate.significance import FEWEST_BLOCKS, Estimate, regression

OUTGOING, RAIN = ("ULWRFtoa", "USWRFtoa"), "PRATEsfc"
NET_FLUX = "net downward flux at the top"


@dataclass(frozen=True)
class Experiment:
    """What a scenario changes. With `steady`, its CO2 keeps one ratio to the factual run's."""

    co2: bool
    steady: bool
    sea: bool
    slab: bool


def diagnose(run: Comparison, experiment: Experiment) -> Iterator[tuple[str, str, Estimate]]:
    """Each quantity that this experiment defines and the kept variables allow, with its units."""
    name, flux = surface_temperature(run), net_flux(run)
    warming = {} if name is None else run.means(name).series
    for region, series in warming.items():
        yield f"{region} warming ({name})", "K", run.mean(series)
    ratios = []
    if LAND in warming and OCEAN in warming:
        ratios.append(("land over ocean warming", "1", warming[LAND], warming[OCEAN]))
    if flux is not None:
        yield NET_FLUX, "W/m2", run.mean(flux)
        if experiment.co2 and not (experiment.sea or experiment.slab):
            yield "effective radiative forcing", "W/m2", run.mean(flux)
        if warming and experiment.sea and not experiment.co2:
            ratios.append(("feedback parameter", "W/m2/K", flux, warming[GLOBE]))
    if (points := gregory_points(run, experiment)) is not None:
        forcing, feedback, equilibrium = regression(*points)
        yield "effective radiative forcing", "W/m2", forcing
        yield "feedback parameter", "W/m2/K", feedback
        if feedback.mean < 0 and feedback.significant:
            yield "equilibrium warming", "K", equilibrium
    if RAIN in run.names:
        rain = run.means(RAIN)
        percent = 100 * rain.series[GLOBE] / rain.factual
        yield "precipitation", "%", run.mean(percent)
        if warming and (experiment.sea or experiment.slab):
            ratios.append(("precipitation per kelvin", "%/K", percent, warming[GLOBE]))
    for quantity, units, above, below in ratios:
        if (found := run.ratio(above, below)) is not None:
            yield quantity, units, found


def surface_temperature(run: Comparison) -> str | None:
    """The kept variable that is nearest to the air at 2 m."""
    lowest = [name for name in layers_in(run.names)[-1:] if not name.endswith("_0")]
    return next((name for name in ("TMP2m", "surface_temperature", *lowest) if name in run.names), None)


def layers_in(names: list[str], variable: str = "air_temperature") -> list[str]:
    """From the top down."""
    layers = [name for name in names if re.fullmatch(rf"{variable}_\d+", name)]
    return sorted(layers, key=lambda name: int(name.rpartition("_")[2]))


def net_flux(run: Comparison) -> np.ndarray | None:
    """The change of N, over (member, record). Both arms have the same sun."""
    if not set(OUTGOING) <= set(run.names):
        return None
    return -np.sum([run.means(name).series[GLOBE] for name in OUTGOING], axis=0)


def gregory_points(run: Comparison, experiment: Experiment) -> tuple[np.ndarray, np.ndarray] | None:
    """The ensemble's mean T and N in each year, or month of a short run. The spin-up is what they regress over."""
    name, flux = surface_temperature(run), net_flux(run)
    if name is None or flux is None or not (experiment.slab and experiment.co2 and experiment.steady):
        return None
    middles = np.cumsum(run.days) - run.days / 2
    for length in (365, 30):
        periods = np.minimum(middles // length, max(int(run.days.sum() / length + 0.02) - 1, 0))
        if len(starts := np.flatnonzero(np.diff(periods, prepend=-1))) >= FEWEST_BLOCKS:
            warming, imbalance = (
                np.add.reduceat(series.mean(0) * run.steps, starts) / np.add.reduceat(run.steps, starts)
                for series in (run.means(name).series[GLOBE], flux)
            )
            return warming, imbalance
    return None
