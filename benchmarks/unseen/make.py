"""Writes the tables of the four unseen cases from other people's simulators. README.md names the versions.

Each case gives one run: factual, or with its driver mirrored inside `limits`, against the input that it follows.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

NOISE = 0.02  # Of each output's standard deviation, in the training table alone.

Limits = tuple[float, float] | None


def wander(rng: np.random.Generator, steps: int, memory: float) -> np.ndarray:
    values = rng.standard_normal(steps)
    for step in range(1, steps):
        values[step] = memory * values[step - 1] + np.sqrt(1 - memory**2) * values[step]
    return values


def mirrored(values: np.ndarray, limits: Limits, first: int = 0) -> np.ndarray:
    if limits is None:
        return values
    return np.append(values[:first], (sum(limits) - values[first:]).clip(*limits))


def flame(rng: np.random.Generator, limits: Limits) -> pd.DataFrame:
    import cantera

    richness, pressure, dilution = rng.uniform(0.5, 0.95), rng.uniform(3, 20), rng.uniform(0, 0.15)
    (inlet,) = mirrored(np.array([290 * pressure**0.31 + 15 * rng.standard_normal()]), limits)
    gas = cantera.Solution("gri30.yaml", transport_model=None)
    gas.set_equivalence_ratio(richness, "CH4", "O2:1, N2:3.76", diluent="CO2", fraction={"diluent": dilution})
    gas.TP = inlet, pressure * 1e5
    gas.equilibrate("HP")
    row = {"richness": richness, "pressure": pressure, "dilution": dilution, "inlet": inlet}
    return pd.DataFrame([row | {"flame": gas.T, "log_no": np.log10(gas["NO"].X[0] * 1e6)}])


def panel_heat(rng: np.random.Generator, limits: Limits) -> pd.DataFrame:
    from pvlib.temperature import fuentes

    hidden, steps = 10, 51
    air = rng.uniform(8, 34) + wander(rng, steps, 0.95)
    sun = mirrored((28 * air - 20 + 70 * wander(rng, steps, 0.7)).clip(20, 1100), limits, hidden)
    wind = np.exp(rng.uniform(0, 1.5) + 0.3 * wander(rng, steps, 0.8))
    times = pd.date_range("2020-06-01", periods=steps, freq="2min")
    panel = fuentes(*(pd.Series(values, times) for values in (sun, air, wind)), noct_installed=45).to_numpy()
    # Its temperature at a time follows from the weather at that time, which here drives the step before.
    table = pd.DataFrame({"panel": np.roll(panel, 1), "sun": sun, "air": air, "wind": wind})[hidden:]
    return table.assign(time=120 * np.arange(len(table)))


def water_tank(rng: np.random.Generator, limits: Limits) -> pd.DataFrame:
    import wntr

    steps, seconds = 25, 900
    usual = rng.uniform(0.6, 1.5) + 0.15 * wander(rng, steps, 0.8)
    speed, demand = 0.86 + 0.07 * usual + 0.006 * wander(rng, steps, 0.6), mirrored(usual, limits)
    network = wntr.network.WaterNetworkModel("Net1")
    for name in network.control_name_list:
        network.remove_control(name)
    times = network.options.time
    times.duration = seconds * (steps - 1)
    times.hydraulic_timestep = times.pattern_timestep = times.report_timestep = seconds
    network.get_pattern("1").multipliers = demand
    network.add_pattern("speed", speed)
    network.get_link("9").speed_pattern_name = "speed"
    network.get_node("2").init_level = rng.uniform(36.5, 40)
    with tempfile.TemporaryDirectory() as folder:
        heads = wntr.sim.EpanetSimulator(network).run_sim(f"{folder}/run").node["pressure"]
    # The pressure is that during the step before.
    outputs = {"level": heads["2"].to_numpy(), "pressure": heads["32"].shift(1).bfill().to_numpy()}
    return pd.DataFrame(outputs | {"demand": demand, "speed": speed, "time": seconds * np.arange(steps)})


def soil_water(rng: np.random.Generator, limits: Limits) -> pd.DataFrame:
    import pyfao56

    hidden, steps = 8, 49
    thirst = (rng.uniform(3.5, 8) + 0.9 * wander(rng, steps, 0.7)).clip(1)
    irrigation = mirrored(0.75 * thirst, limits, hidden)
    rain = rng.exponential(7, steps) * (rng.random(steps) < 0.12)
    days, weather, watering = (
        [f"2020-{150 + day}" for day in range(steps)],
        pyfao56.Weather(),
        pyfao56.Irrigation(),
    )
    weather.wndht = 2.0
    weather.wdata = pd.DataFrame({"Rain": rain, "ETref": thirst, "Wndsp": 2.0, "RHmin": 45.0}, days).reindex(
        columns=weather.cnames
    )
    for day, depth in enumerate(irrigation):
        watering.addevent(2020, 150 + day, depth, 1.0)
    crop = pyfao56.Parameters(Lini=1, Ldev=1, Lmid=100, Zrini=0.8, Zrmax=0.8, theta0=rng.uniform(0.19, 0.24))
    (model := pyfao56.Model(days[0], days[-1], crop, weather, watering)).run()
    outputs = {
        name: np.roll(model.odata[key].to_numpy(float), 1)
        for name, key in (("depletion", "Dr"), ("use", "ETa"))
    }
    table = pd.DataFrame(outputs | {"irrigation": irrigation, "thirst": thirst, "rain": rain})[hidden:]
    return table.assign(time=np.arange(len(table)))


def write(case: Callable[..., pd.DataFrame], driver: str, outputs: list[str], runs: int, tests: int) -> None:
    def table(numbers: range, limits: Limits = None) -> pd.DataFrame:
        parts = [
            case(np.random.default_rng([7, number]), limits).assign(trajectory=number) for number in numbers
        ]
        rows = pd.concat(parts, ignore_index=True)
        labels = ["trajectory", "time"] if "time" in rows else []
        return rows[[*labels, *rows.columns.drop(["trajectory", "time"], errors="ignore")]]

    train, unseen = table(range(runs)), range(runs, runs + tests)
    limits = train[driver].min(), train[driver].max()
    train[outputs] += (
        NOISE
        * train[outputs].std().to_numpy()
        * np.random.default_rng(8).normal(size=(len(train), len(outputs)))
    )
    for name, rows in {"train": train, "factual": table(unseen), "truth": table(unseen, limits)}.items():
        rows.to_csv(Path(__file__).with_name(case.__name__) / f"{name}.csv", index=False, float_format="%.6g")


if __name__ == "__main__":
    write(flame, "inlet", ["flame", "log_no"], 200, 100)
    write(panel_heat, "sun", ["panel"], 20, 10)
    write(water_tank, "demand", ["level", "pressure"], 25, 10)
    write(soil_water, "irrigation", ["depletion", "use"], 20, 10)
