"""The CO2 pathway for one checkpoint: built on its layers from its data, saved, and attached."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.ace.emulator import SEA_TEMPERATURE, AceEmulator, ace_of, co2_name
from sci_reroute.ace.grid import LAT, LON, show
from sci_reroute.ace.reading import Data, open_runs
from sci_reroute.climate import co2, rrtmg
from sci_reroute.climate.co2 import Co2Pathway, standard_fluxes
from sci_reroute.climate.columns import refine
from sci_reroute.climate.concentrations import require_mole_fractions
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.pathways import BuiltIn
from sci_reroute.core.rerouted import ReRouted
from sci_reroute.data import units
from sci_reroute.data.drafts import write_atomically
from sci_reroute.data.trajectories import TIME
from sci_reroute.engine.tensor_files import require_known_version
from sci_reroute.errors import ReRouteError, require_count

FORMAT, VERSION = "sci-reroute CO2 pathway", 2
FORMS = ("zonal", "paper", "standard")
SUNLIGHT = ("USWRFsfc", "DSWRFsfc")
DEFAULT_ALBEDO = 0.15


def co2_pathway(
    model: Emulator,
    data: Data | Sequence[Data] | None = None,
    *,
    reference: float | str | None = None,
    form: str = "zonal",
    samples: int = 256,
) -> Co2Pathway:
    """What CO2 does in one step to each layer's temperature and to the radiative fluxes, in clear sky.

    Args:
        data: one or more runs, whose mean state RRTMG is given.
        reference: in mol/mol, or as "350 ppm". By default, the mean CO2 that the checkpoint was trained on.
        form: "zonal" is for each latitude, and quadratic in ln(s / s0). "paper" is for the global mean state,
            and linear. "standard" is quadratic, from a table of a standard atmosphere, and needs neither
            data nor climt.
        samples: how many times, drawn from the whole record, make the mean state.

    Examples:
        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> pathway = rr.ace.co2_pathway(model, form="standard", reference="350 ppm")
        >>> print(f"{pathway.reference:.6f} mol/mol")
        0.000350 mol/mol
    """
    ace, driver = ace_of(model), co2_name(model)
    if form not in FORMS:
        raise ReRouteError(f"Expected the pathway's form to be one of {list(FORMS)}, found {form!r}.")
    if isinstance(reference, str):
        reference = units.convert(reference, "mol/mol", "reference")
    reference = float(ace.means[driver] if reference is None else reference)
    require_mole_fractions(reference, reference, "the reference")
    grid, layers = ace.grid, range(len(ace.grid.ak) - 1)
    _require_outputs(ace, [f"air_temperature_{layer}" for layer in layers or [0]])
    latitudes = None
    if form == "standard":
        interfaces = (grid.ak + grid.bk * ace.means.get("PRESsfc", 1e5))[None]
        fluxes_at = standard_fluxes(interfaces[0] / interfaces[0, -1])
    else:
        state = mean_state(model, data, samples)
        if form == "paper":
            state = state.weighted(xr.DataArray(grid.weights, dims=LAT)).mean().expand_dims(LAT)
        else:
            latitudes = state[LAT].values.astype(float)
        interfaces = grid.ak + grid.bk * state["PRESsfc"].values[:, None]
        temperature, humidity = (
            np.stack([state[f"{name}_{layer}"].values for layer in layers], axis=1)
            for name in ("air_temperature", "specific_total_water")
        )
        lit = all(name in state for name in SUNLIGHT)
        albedo = (state[SUNLIGHT[0]] / state[SUNLIGHT[1]].clip(min=1)).values if lit else DEFAULT_ALBEDO
        surface = state[SEA_TEMPERATURE].values
        columns, edges = refine(interfaces, temperature, humidity, surface, np.clip(albedo, 0, 1), latitudes)

        def fluxes_at(amount: float) -> np.ndarray:
            return rrtmg.fluxes(columns, amount)[..., edges]

    order = 1 if form == "paper" else 2
    seconds, sunlit = grid.timestep.total_seconds(), co2.SUNLIGHT in ace.inputs
    terms = co2.fit_terms(fluxes_at, interfaces, reference, seconds, order, ace.outputs, sunlit)
    made_for = _describe_grid(ace) | {"reference": reference, "form": form}
    made_for["latitudes"] = None if latitudes is None else latitudes.tolist()
    return Co2Pathway(driver, made_for=made_for, **terms)


def mean_state(model: Emulator, data: Data | Sequence[Data] | None, samples: int) -> xr.Dataset:
    """The zonal and time mean. Times are spread by the golden ratio, which favours no hour or season."""
    if data is None:
        raise ReRouteError(
            "Expected data for the pathway's mean state, found none. The standard form needs none."
        )
    require_count(samples, "samples")
    ace = ace_of(model)
    profiles = ("air_temperature", "specific_total_water")
    names = [f"{name}_{layer}" for name in profiles for layer in range(len(ace.grid.ak) - 1)]
    names += ["PRESsfc", SEA_TEMPERATURE, *(name for name in SUNLIGHT if name in ace.outputs)]
    runs = open_runs(model, data, names)
    edges = np.cumsum([0, *(run.sizes[TIME] for run in runs)])
    spread = np.arange(samples) * (5**0.5 - 1) / 2 % 1 * edges[-1]
    chosen = np.arange(edges[-1]) if edges[-1] <= samples else np.unique(spread.astype(int))
    means = {}
    for name in names:
        zonal = []
        for run, first, stop in zip(runs, edges, edges[1:], strict=False):
            if len(own := chosen[(first <= chosen) & (chosen < stop)] - first):
                maps = run[name].variable.isel({TIME: own}, missing_dims="ignore").load()
                zonal.append(np.broadcast_to(maps.mean(LON, skipna=False), (len(own), run.sizes[LAT])))
        if not np.isfinite(mean := np.concatenate(zonal).mean(0, dtype=float)).all():
            raise ReRouteError(f"Expected finite values of {name!r} for the mean state, found NaN or inf.")
        means[name] = (LAT, mean)
    return xr.Dataset(means, {LAT: runs[0][LAT].values})


def reroute(model: Emulator, pathway: Co2Pathway | str | PathLike[str]) -> ReRouted:
    """A copy of `model` with CO2 pinned at the pathway's reference. `pathway` may be a file.

    Examples:
        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> rr.ace.reroute(model, rr.ace.co2_pathway(model, form="standard")).rerouted
        ('global_mean_co2',)
    """
    if model.rerouted:
        raise ReRouteError("Expected a checkpoint to reroute, found one that has a pathway already.")
    ace = ace_of(model)
    pathway = pathway if isinstance(pathway, Co2Pathway) else read_pathway(pathway)
    expected = _describe_grid(ace)
    for key, what in (("ak", "layers"), ("bk", "layers"), ("hours", "time step")):
        ours, theirs = np.atleast_1d(expected[key]), np.atleast_1d(pathway.made_for.get(key, []))
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-4, atol=1e-6):
            raise ReRouteError(
                f"The pathway was made for another checkpoint's {what}: expected {key} = {show(ours)}, "
                f"found {show(theirs)}. Build one for this checkpoint with `reroute ace pathway`."
            )
    if (latitudes := pathway.made_for.get("latitudes")) is not None:
        known = np.sort(latitudes) if ace.grid.lat is None else ace.grid.lat
        if len(latitudes) != ace.grid.shape[0] or not np.allclose(latitudes, known, atol=1e-3):
            raise ReRouteError(
                f"The pathway was made for other latitudes than the checkpoint's {ace.grid.shape[0]}: "
                f"{show(np.array(latitudes))}."
            )
    _require_outputs(ace, pathway.names)
    return ReRouted(ace, {co2_name(ace): pathway.reference}, pathway).to(next(ace.parameters()).device)


def write_pathway(pathway: Co2Pathway, path: str | PathLike[str]) -> None:
    """As JSON. Only an earlier pathway is ever replaced.

    Examples:
        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> rr.ace.write_pathway(rr.ace.co2_pathway(model, form="standard"), "pathway.json")
        >>> rr.ace.reroute(model, "pathway.json").rerouted
        ('global_mean_co2',)
    """
    path = Path(path)
    if path.exists():
        read_pathway(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps({"format": FORMAT, "version": VERSION} | pathway.to_dict()).encode())


def read_pathway(path: str | PathLike[str]) -> Co2Pathway:
    """Read what `write_pathway` wrote.

    Examples:
        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> rr.ace.write_pathway(rr.ace.co2_pathway(model, form="standard"), "pathway.json")
        >>> rr.ace.read_pathway("pathway.json").made_for["form"]
        'standard'
    """
    try:
        saved = json.loads(Path(path).read_bytes())
        if saved.pop("format") != FORMAT or saved["kind"] != Co2Pathway.kind:
            raise ValueError("it is another kind of file")
        require_known_version(saved.pop("version"), VERSION, Path(path))
        pathway: Any = BuiltIn.from_dict(saved)
    except ReRouteError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ReRouteError(
            f"Expected {path} to be a pathway from `reroute ace pathway`: {error!r:.200}"
        ) from None
    return pathway


def _describe_grid(ace: AceEmulator) -> dict[str, Any]:
    grid = ace.grid
    return {"ak": grid.ak.tolist(), "bk": grid.bk.tolist(), "hours": grid.timestep.total_seconds() / 3600}


def _require_outputs(ace: AceEmulator, names: list[str]) -> None:
    if len(ace.grid.ak) < 3:
        raise ReRouteError(
            "Expected a checkpoint with two or more layers, described by ak and bk, found fewer."
        )
    if missing := [name for name in names if name not in ace.outputs]:
        raise ReRouteError(
            f"The CO2 pathway changes {missing[0]!r}, found missing from the checkpoint's outputs."
        )
