"""How much power would a solar module give at another temperature, in the same light?

Trains on real outdoor measurements from NREL's mPERT data set, and scores on the same module in a flash lab.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import common
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import sci_reroute as rr

OUTDOORS = ("nrel_*.csv", {"gti": "G", "temperature_module": "T", "pmp": "power"})
LAB = ("flash_*.csv", {"irradiance": "G", "temperature": "T", "p_mp": "power"})
UNITS = {"G": "W/m2", "T": "degC", "power": "W"}
# Least squares on the same rows: the plain one, and one that is told the usual form of the physics.
REGRESSIONS = {
    "regression": lambda G, T: [np.ones_like(G), G, T],
    "regression_with_product": lambda G, T: [np.ones_like(G), G, G * T],
}


def read(folder: Path, pattern: str, names: dict[str, str]) -> xr.Dataset:
    data = rr.open_trajectories(folder / pattern, time=False)[list(names)].rename(names)
    return data.assign({name: data[name].assign_attrs(units=unit) for name, unit in UNITS.items()})


def main(argv: Sequence[str] | None = None) -> dict[str, Any]:
    parser = common.make_parser("solar", __doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the measurements")
    arguments = parser.parse_args(argv)
    common.claim(arguments.out)
    outdoors, lab = read(arguments.data, *OUTDOORS), read(arguments.data, *LAB)
    common.write_csv(outdoors, arguments.out / "outdoors.csv")

    models = common.run_job("solar", arguments)
    predicted = {
        arm: rr.what_if(model, lab[["G", "T"]]).factual["power"].values for arm, model in models.items()
    }
    for name, terms in REGRESSIONS.items():
        seen, asked = (np.column_stack(terms(data["G"].values, data["T"].values)) for data in (outdoors, lab))
        predicted[name] = asked @ np.linalg.lstsq(seen, outdoors["power"].values, rcond=None)[0]

    rated = lab["power"].where((lab["G"] == 1000) & (lab["T"] == 25)).mean().item()
    errors = {arm: 100 * (power - lab["power"].values) / rated for arm, power in predicted.items()}
    scores = {
        "rows": lab.sizes["trajectory"],
        "rmse_percent": {arm: round(float(np.sqrt(np.mean(error**2))), 2) for arm, error in errors.items()},
        "bias_percent": {arm: round(float(np.mean(error)), 2) for arm, error in errors.items()},
        "scatter_percent": {arm: round(float(np.std(error)), 2) for arm, error in errors.items()},
        "gains": models["rerouted"].gains,
    }
    print(f"\nError on all {scores['rows']} lab rows, in % of rated power: {scores['rmse_percent']}")

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    design, misses = figure.subplots(1, 2)
    design.scatter(outdoors["G"], outdoors["T"], s=6, color="#999999", label="Outdoors (training)")
    design.scatter(lab["G"], lab["T"], marker="*", s=70, color="#222222", label="Flash lab (scoring)")
    title = f"Drivers, r = {float(xr.corr(outdoors['G'], outdoors['T'])):.2f} outdoors"
    design.set(xlabel="irradiance [W/m2]", ylabel="module temperature [degC]", title=title)
    design.legend()
    for shift, arm in enumerate(("baseline", "rerouted", "regression"), start=-1):
        misses.scatter(
            lab["T"] + shift, errors[arm], s=16, color=common.COLOURS[arm], label=common.LABELS[arm]
        )
    misses.axhline(0, color="#222222", linewidth=0.8)
    misses.set(xlabel="module temperature [degC]", ylabel="error [% of rated power]", title="Each lab row")
    misses.legend()
    return common.finish("solar", arguments, scores, figure)


if __name__ == "__main__":
    try:
        main()
    except rr.ReRouteError as error:
        sys.exit(f"Error: {error}")
