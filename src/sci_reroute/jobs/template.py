"""`reroute init`: a first job file, with guesses from the data."""

import itertools
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.data.files.keywords import Keywords, listed
from sci_reroute.data.files.names import list_names
from sci_reroute.data.files.opening import open_files
from sci_reroute.data.files.placement import RECORDED_TIME
from sci_reroute.data.files.sources import URL
from sci_reroute.data.time.steps import count_steps, show_span, show_time
from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.document import read_scalar
from sci_reroute.jobs.origin import Origin
from sci_reroute.jobs.schema import Source

TIME, TRAJECTORY = "time", "trajectory"
SAMPLED = {TRAJECTORY: 200, TIME: 200}
SAMPLED_IN_SPACE = 8
MOST_COMPARED = 40

TEMPLATE = """\
# A ReRoute job. Correct the guesses below, then: reroute check FILE, and reroute run FILE.
# Paths are relative to this file.
version: 1

data:  # {sizes}
{data}

# The data hold:
{variables}
emulator:
  # A name in both lists is state, fed back each step. An input alone is a driver.
  inputs: {inputs}
  outputs: {outputs}
  # A built-in network that suits the data is trained on them first. For your own instead:
  # factory: model.py:build
  # weights: weights.safetensors

# The driver that you want to ask about, and the value that the network is pinned at: a number, or auto.
reference:
  {driver}: auto

# What that driver does directly in one step, relative to its reference, in the data's units. The data
# cannot tell this: it is what you know. Uncomment it, and put in your formula and its constants.
# For a constant that you know only roughly, write {{between: [LOW, HIGH]}}.
# pathway:
#   formula:
#     {output}: {formula}
#   where:
#     {coefficient}:

training:
  horizon: {horizon}  # Steps in each training rollout.{skipping}

queries:
  first:
    set:
      {driver}: {value}  # Or a sweep, FIRST:LAST:COUNT, or a formula of the driver's factual values.
    # scenario: scenario.csv  # Drivers over time.
{stretch}\
"""


def write_template(source: Source, path: Path, outputs: list[str], driver: str | None) -> dict[str, Any]:
    if path.exists():
        raise ReRouteError(f"{path} already exists. Choose another name with --out.")
    how = Keywords(**source.options())
    with open_files(Origin().files(source), how) as data:
        fields = _sample_fields(data, listed(how.shown.get(TIME, [None])[0]))
        settled, account = _settled_keywords(how, TIME in data.dims), _account(how, data)
        sizes = ", ".join(f"{size:,} along {_quote(str(dim))}" for dim, size in data.sizes.items())
        steps = data.sizes.get(TIME, 1) - 1
    if unknown := [name for name in (*outputs, *filter(None, [driver])) if name not in fields]:
        raise ReRouteError(
            f"Expected one of the numeric variables {list_names(fields)}, found {unknown[0]!r}."
        )
    outputs = outputs or _guess_outputs(
        {name: values for name, values in fields.items() if name != driver}, steps
    )
    drivers = [name for name in fields if name not in outputs]
    if not outputs or not drivers or driver in outputs:
        raise ReRouteError(
            f"Expected a driver and an output among the numeric variables, found {list_names(fields)}. "
            "Choose them with --driver and --output."
        )
    driver = driver or _most_entangled({name: fields[name] for name in drivers})
    inputs = [*outputs, *drivers] if steps else drivers

    relative = [
        own if URL.fullmatch(own) else Path(os.path.relpath(Origin().resolve(own), path.parent)).as_posix()
        for own in source.path
    ]
    reading = {"path": relative if relative[1:] else relative[0]} | settled | source.options()
    symbol = driver if driver.isidentifier() else f"`{driver}`"
    coefficient = next(
        name for name in ("k" + "_" * count for count in itertools.count()) if name not in fields
    )
    has_space = any(dim not in (TIME, TRAJECTORY) for name in outputs for dim in fields[name].dims)
    is_measured = fields[outputs[0]].notnull()
    has_holes = (
        how.shown.get("missing")
        or how.missing
        or any((fields[name].isnull() & is_measured).any() for name in drivers)
    )
    text = TEMPLATE.format(
        sizes=sizes,
        data="\n".join(f"  {name}: {_quote(value)}" for name, value in reading.items()),
        variables="\n".join(f"#   {_describe(name, values)}" for name, values in fields.items()),
        inputs=_quote(inputs),
        outputs=_quote(outputs),
        driver=_quote(driver),
        output=_quote(outputs[0]),
        formula=_quote(f"{coefficient} * ({symbol} - {symbol}_ref)"),
        coefficient=coefficient,
        stretch=_complete_stretch([fields[name] for name in drivers]) if has_holes and steps else "",
        skipping="\n  skip_missing: true  # Leave out the steps at which a driver is missing."
        * bool(has_holes),
        horizon=min(max(steps // 2, 1), 4 if has_space else 10),
        value=f"{float(fields[driver].quantile(0.75)):.4g}",
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return {"job": str(path), "inputs": inputs, "outputs": outputs, "driver": driver, "read": account}


def _complete_stretch(drivers: list[xr.DataArray]) -> str:
    """A rollout cannot cross a missing driver, so the first query stops before one."""
    holes = np.any([own.isnull().any(set(own.dims) - {TIME}) for own in drivers if TIME in own.dims], axis=0)
    return f"    steps: {holes.argmax()}  # Until a driver is first missing.\n" * bool(holes.argmax())


def _settled_keywords(how: Keywords, has_time: bool) -> dict[str, Any]:
    """What every file showed alike, and a reader would not assume."""
    usual = {"header": 1, "decimal": ".", TRAJECTORY: TRAJECTORY, TIME: TIME, "axes": None}
    shown = {name: values[0] for name in usual if len(values := how.shown.get(name, [])) == 1}
    settled = {name: value for name, value in shown.items() if value not in (None, usual[name])}
    if markers := how.shown.get("missing"):
        settled["missing"] = [int(own) if abs(own) < 1e10 and own == int(own) else own for own in markers]
    return settled | ({TIME: False} if how.notes and not has_time else {})


def _account(how: Keywords, data: xr.Dataset) -> list[str]:
    """How the files were read, a line for each choice."""
    separators = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "| (or there is one)", " ": "spaces"}
    shown = {name: [own for own in values if own is not None] for name, values in how.shown.items()}
    shown["separator"] = [separators[own] for own in shown.get("separator", [])]
    titles = {"sheet": "Sheets", "separator": "Columns are parted by", "header": "The header is row"}
    titles |= {"decimal": "The decimal mark is", "missing": "Read as missing:", "axes": "Places come from"}
    titles |= {TRAJECTORY: "Trajectories come from", TIME: "Time comes from"}
    lines = [
        f"{title} {', '.join(own if name == 'separator' else _quote(own) for own in shown[name][:10])}"
        for name, title in titles.items()
        if shown.get(name)
    ]
    if TIME in data.coords and data.sizes.get(TIME, 0) > 1:
        times = data[TIME].values
        step = f"{show_span(count_steps(times)[1], times)} {data[TIME].attrs.get('units', '')}".strip()
        lines.append(
            f"{len(times):,} times, {step} apart, from {show_time(times[0])} to {show_time(times[-1])}"
        )
    elif not how.notes:
        lines.append("No time: each row is a separate sample. If a column is the time, give --read time=NAME")
    if text := [
        str(name) for name, own in data.data_vars.items() if own.dtype.kind in "OSU" and name != RECORDED_TIME
    ]:
        lines.append(f"Kept as text, which an emulator cannot use: {_quote(text[:20])}")
    return lines + how.notes


def _sample_fields(data: xr.Dataset, date_parts: list[str]) -> dict[str, xr.DataArray]:
    """A corner of each numeric field, with a vector's components apart, as an emulator names them."""
    spaced = any(dim not in SAMPLED for dim in data.dims)
    bounds = [own.attrs.get(key) for own in data.variables.values() for key in ("bounds", "grid_mapping")]
    fields = {}
    for name, values in data.data_vars.items():
        is_label = name in (RECORDED_TIME, *date_parts, *bounds) or re.search(
            "_(bnds|bounds)$|^(crs|RECORD)$", str(name)
        )
        if values.dtype.kind not in "fiub" or is_label:
            continue
        parts = [dim for dim in values.dims if str(dim).startswith("component")]
        counts = {
            dim: SAMPLED.get(str(dim), SAMPLED_IN_SPACE) // (10 if spaced and dim in SAMPLED else 1)
            for dim in values.dims
        }
        some = {
            dim: slice(count) if dim == TIME else slice(None, None, max(1, data.sizes[dim] // count))
            for dim, count in counts.items()
            if dim not in parts
        }
        sample = values.isel(some).astype(float).compute()
        for labels in itertools.product(*(data[dim].values.tolist() for dim in parts)):
            field = sample.sel(dict(zip(parts, labels, strict=True)), drop=True)
            if field.notnull().any():
                fields["_".join(map(str, (name, *labels)))] = field
    return fields


def _guess_outputs(fields: dict[str, xr.DataArray], steps: int) -> list[str]:
    """With no time, the last column. Else the fields on the fullest grid that change at most steps, or one."""
    if not steps:
        return list(fields)[-1:]
    moving = [name for name, values in fields.items() if TIME in values.dims and _share_changed(values) > 0.5]
    most = max((fields[name].ndim for name in moving), default=0)
    fullest = [name for name in moving if fields[name].ndim == most]
    return fullest if len(fullest) < len(fields) else [_most_driven(fields)]


def _most_driven(fields: dict[str, xr.DataArray]) -> str:
    """The field whose next change the others explain best, beyond what its own value does."""
    names = list(fields)[-MOST_COMPARED:]
    values = np.stack(
        [own.transpose(TIME, ...).values for own in xr.broadcast(*(fields[name] for name in names))], -1
    )
    now, change = (x.reshape(-1, len(names)) for x in (values[:-1], np.diff(values, axis=0)))
    known = np.isfinite(change).all(1)
    if known.sum() <= 2 * len(names):
        return names[-1]
    now, change = (x[known] - x[known].mean(0) for x in (now, change))

    def unexplained(index: int, by: list[int] | slice) -> float:
        miss = change[:, index] - now[:, by] @ np.linalg.lstsq(now[:, by], change[:, index])[0]
        return float(miss @ miss) + 1e-9 * float(change[:, index] @ change[:, index]) + 1e-300

    shares = [unexplained(index, slice(None)) / unexplained(index, [index]) for index in range(len(names))]
    return names[int(np.argmin(shares))]


def _share_changed(values: xr.DataArray) -> float:
    change = values.diff(TIME)
    return float((abs(change) > 0).sum()) / max(1, int(change.count()))


def _most_entangled(drivers: dict[str, xr.DataArray]) -> str:
    varying = [name for name, values in drivers.items() if values.max() > values.min()][:MOST_COMPARED]
    correlations = {
        first: max(
            (
                np.nan_to_num(abs(float(xr.corr(drivers[first], drivers[other]))))
                for other in varying
                if other != first
            ),
            default=0,
        )
        for first in varying
    }
    return max(correlations, key=lambda name: round(correlations[name], 6), default=next(iter(drivers)))


def _describe(name: str, values: xr.DataArray) -> str:
    unit = f" {_quote(str(values.attrs['units']))}" if values.attrs.get("units") else ""
    span = f"about {float(values.min()):.4g} to {float(values.max()):.4g}{unit}"
    return f"{_quote(name)}: {span}, over {_quote(list(map(str, values.dims)))}"


def _quote(value: Any) -> str:
    """As YAML on one line, so that a name from the data cannot leave its field or comment."""
    if isinstance(value, list):
        return f"[{', '.join(map(_quote, value))}]"
    if isinstance(value, str) and re.fullmatch(r"[\w./][\w./-]*", value) and read_scalar(value) == value:
        return value
    return "".join(
        sign if sign.isprintable() else f"\\U{ord(sign):08x}"
        for sign in json.dumps(value, ensure_ascii=False)
    )
