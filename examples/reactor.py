"""What if a batch had had another amount of catalyst, at the same heat? Cantera gives the truth."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cantera as ct
import common
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

SPECIES = ("A", "B", "P", "W")
TIMES = 10.0 * np.arange(31)  # s
TOTAL = 100.0  # mol/m3 of gas at the start, made up with diluent
COOLING = 100.0  # W/K between the jacket and the reactor's 1 m3
QUERIES = [{"catalyst": value} for value in (0.5, 0.75, 1.0, 1.25, 1.5)]


def plan_batches(count: int, scatter: float, rng: np.random.Generator) -> xr.Dataset:
    """A recipe raises the jacket and the catalyst together. Only dosing errors, `scatter`, part them."""
    push = rng.uniform(0, 1, count)
    columns = {
        "jacket": (450 + 40 * push, "K"),
        "catalyst": (0.4 + 1.2 * push + rng.normal(0, scatter, count), "mol/m3"),
        "A": (rng.uniform(5, 25, count), "mol/m3"),
        "B": (rng.uniform(0, 12, count), "mol/m3"),
        "P": (rng.uniform(0, 10, count), "mol/m3"),
        "W": (np.zeros(count), "mol/m3"),
        "T": (rng.uniform(440, 510, count), "K"),
    }
    return xr.Dataset(
        {name: ("trajectory", values, {"units": unit}) for name, (values, unit) in columns.items()}
    )


def simulate(batches: xr.Dataset) -> xr.Dataset:
    """Run each batch from its first state, in a closed vessel of fixed volume."""
    gas = ct.Solution(Path(__file__).with_name("reactor_mechanism.yaml"))
    kept = [gas.species_index(name) for name in SPECIES]
    starts = batches.isel(time=0, missing_dims="ignore", drop=True).to_pandas()
    states = np.empty((len(starts), len(TIMES), len(SPECIES) + 1))
    for row, start in enumerate(starts.to_dict("records")):
        gas.TP = start["jacket"], None
        jacket = ct.Reservoir(gas, clone=True)
        charge = {name: start[name] for name in SPECIES} | {"K": start["catalyst"]}
        charge["diluent"] = TOTAL - sum(charge.values())
        gas.TPX = start["T"], TOTAL / 1000 * ct.gas_constant * start["T"], charge  # Cantera counts in kmol.
        reactor = ct.IdealGasReactor(gas, clone=True)
        ct.Wall(reactor, jacket, U=COOLING)
        network = ct.ReactorNet([reactor])
        for step, time in enumerate(TIMES):
            if step:
                network.advance(time)
            states[row, step] = *(1000 * reactor.phase.concentrations[kept]), reactor.T
    histories = {
        name: (("trajectory", "time"), states[..., column], batches[name].attrs)
        for column, name in enumerate((*SPECIES, "T"))
    }
    return batches.assign(histories).assign_coords(time=("time", TIMES, {"units": "s"}))


def main(argv: Sequence[str] | None = None) -> dict[str, Any]:
    parser = common.make_parser("reactor", __doc__)
    parser.add_argument("--scatter", type=float, default=0.005, help="the error in each dose, in mol/m3")
    arguments = parser.parse_args(argv)
    common.claim(arguments.out)
    rng = np.random.default_rng(arguments.seed)
    training, unseen = (
        simulate(plan_batches(count, arguments.scatter, rng))
        for count in ((60, 8) if arguments.quick else (400, 64))
    )
    common.write_csv(common.measure(training, (*SPECIES, "T"), rng), arguments.out / "batches.csv")
    common.write_csv(unseen, arguments.out / "new_batches.csv")

    models = common.run_job("reactor", arguments)
    scores = common.score(models, simulate, unseen, QUERIES, scored=("P", "W"))
    common.print_errors(scores)

    figure = Figure(figsize=(11, 3.3), layout="constrained")
    design, product, waste = figure.subplots(1, 3)
    coolest, do = unseen.isel(trajectory=[unseen["jacket"].values.argmin()]), QUERIES[-1]
    common.draw_design(design, training, "jacket", "catalyst", [common.intervene(coolest, do)])
    common.draw_effect(product, models, simulate, coolest, do, "P")
    common.draw_effect(waste, models, simulate, coolest, do, "W")
    waste.legend(frameon=False)
    return common.finish("reactor", arguments, scores, figure)


if __name__ == "__main__":
    main()
