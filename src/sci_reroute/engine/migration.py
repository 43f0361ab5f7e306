"""Brings what an earlier release stored up to the present format, as it is read."""

from dataclasses import asdict
from typing import Any

import numpy as np

from sci_reroute.core.record import Record
from sci_reroute.data.aggregates import FEWEST_ROWS, Cells, cells_about, pool, rounded_range


def upgraded(record: Record) -> Record:
    """A model's record. Version 1 of its summary of the training data held rows, which are pooled here."""
    trust = record.get("trust", {})
    if trust.get("version") != 1:
        return record
    summary = dict(trust["summary"])
    table = {label: np.array(values) for label, values in summary.pop("points").items()}
    variable = {label: label.removeprefix("the spread of ") for label in table}
    drivers = [label for label in table if variable[label] in summary["levels"] or label in summary["sizes"]]

    # The rows are a sample with no labels of runs, so only the first driver's levels can be shown to be shared.
    levels: dict[str, list[float]] = {
        name: values if len(values) == 1 else [] for name, values in summary["levels"].items()
    }
    for name in [name for name in list(levels)[:1] if name in table]:
        old = summary["levels"][name]
        levels[name] = [x for x in old if (table[name] == float(f"{x:.7g}")).sum() >= FEWEST_ROWS]
    summary["levels"] = levels
    summary["ranges"] = {
        name: rounded_range(low, high, levels.get(name, ()))
        for name, (low, high) in summary["ranges"].items()
    }
    summary["cells"] = {}
    for name, found in summary["entanglement"].items():
        own = [label for label in table if variable[label] == name]
        summary["cells"][name] = [asdict(cells) for cells in cells_about(own, table, drivers, found)]
    return record | {"trust": trust | {"version": 2, "summary": summary}}


def upgraded_picture(picture: dict[str, Any]) -> dict[str, Any] | None:
    """What an answer's report draws of a driver. Version 1 held rows of the training data and of the query."""
    labels = [picture["against"], picture["label"]]
    table, query = (
        dict(zip(labels, map(np.array, picture[key]), strict=True)) for key in ("training", "query")
    )
    if (cells := Cells.of(table, list(table)[::-1])) is None:
        return None
    rows = np.stack([query[label] for label in cells.labels], axis=1)
    means = [
        rows[members].mean(0).tolist()
        for members in pool(rows, rows / np.ptp(list(table.values()), axis=1)[::-1])
    ]
    return {"cells": asdict(cells), "query": means, "units": picture["units"]}
