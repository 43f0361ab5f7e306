"""What if the exercise had been harder, or the meal leaner? A simulation, and not medical advice.

The truth is the model of Roy and Parker (2007), for a person with type 1 diabetes on basal insulin.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import common
import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp

TIMES = np.arange(121.0)  # min
STATES = {
    "glucose": "mg/dL",
    "insulin": "mU/L",
    "action": "1/min",  # of insulin on glucose
    "gut": "g",  # carbohydrate not yet absorbed
    "oxygen": "%",  # use, as a share of the person's most
    "production": "mg/kg/min",  # by the liver, due to exercise
    "uptake": "mg/kg/min",  # by the muscles, due to exercise
    "clearance": "mU/L/min",  # of insulin, due to exercise
}
BASAL_GLUCOSE, BASAL_INSULIN = 100.0, 11.5
WEIGHT, GLUCOSE_SPACE = 70.0, 117.0  # kg, dL
# Up to an intensity of 49%, the model's liver does not run short of glycogen in this time.
BOUT = 30  # min
QUERIES = [{"intensity": value} for value in (18, 30, 42)] + [
    {"carbohydrate": value} for value in (0.35, 0.55, 0.75)
]


def plan_sessions(count: int, rng: np.random.Generator) -> xr.Dataset:
    """A meal and a bout of exercise. The harder the bout, the larger the meal's share of carbohydrate."""
    effort = rng.uniform(0, 1, count)
    into_bout = TIMES - rng.integers(0, 60, (count, 1))
    into_meal = TIMES + 0.5 - rng.integers(0, 30, (count, 1))
    emptying = rng.uniform(30, 110, (count, 1)) / 45 * np.interp(into_meal, [0, 10, 45, 55], [0, 1, 1, 0])
    starts = dict.fromkeys(STATES, np.zeros(count))
    starts |= {"glucose": rng.uniform(80, 140, count), "insulin": np.full(count, BASAL_INSULIN)}
    return xr.Dataset(
        {
            "intensity": ("trajectory", 15 + 30 * effort, {"units": "%"}),
            "carbohydrate": ("trajectory", 0.3 + 0.5 * effort + rng.normal(0, 0.0125, count)),
            "active": (("trajectory", "time"), ((into_bout >= 0) & (into_bout < BOUT)).astype(float)),
            "emptying": (("trajectory", "time"), emptying, {"units": "g/min"}),  # food leaving the stomach
            **{name: ("trajectory", values, {"units": STATES[name]}) for name, values in starts.items()},
        },
        coords={"time": ("time", TIMES, {"units": "min"})},
    )


def rates(time: float, state: np.ndarray, exercise: np.ndarray, eaten: np.ndarray) -> np.ndarray:
    glucose, insulin, action, gut, oxygen, production, uptake, clearance = state.reshape(len(STATES), -1)
    absorbed = 0.022 * gut
    appearing = (WEIGHT * (production - uptake) + 1000 * absorbed) / GLUCOSE_SPACE
    return np.concatenate(
        [
            -0.035 * (glucose - BASAL_GLUCOSE) - action * glucose + appearing,
            -0.142 * (insulin - BASAL_INSULIN) - clearance,
            -0.05 * action + 2.8e-5 * (insulin - BASAL_INSULIN),
            eaten - absorbed,
            0.8 * (exercise - oxygen),
            0.00158 * oxygen - 0.056 * production,
            0.00195 * oxygen - 0.0485 * uptake,
            0.00125 * oxygen - 0.075 * clearance,
        ]
    )


def simulate(sessions: xr.Dataset) -> xr.Dataset:
    """Run each session from its first state, with the drivers held through each minute."""
    exercise = (sessions["active"] * sessions["intensity"]).values.T
    eaten = (sessions["emptying"] * sessions["carbohydrate"]).values.T
    states = [np.concatenate([sessions.isel(time=0)[name] for name in STATES])]
    for step, span in enumerate(pairwise(TIMES)):
        drivers = (exercise[step], eaten[step])
        states.append(solve_ivp(rates, span, states[-1], args=drivers, rtol=1e-8, atol=1e-10).y[:, -1])
    histories = np.stack(states, axis=-1).reshape(len(STATES), -1, len(TIMES))
    return sessions.assign(
        {
            name: (("trajectory", "time"), values, {"units": STATES[name]})
            for name, values in zip(STATES, histories, strict=True)
        }
    )


def main(argv: Sequence[str] | None = None) -> dict[str, Any]:
    arguments = common.make_parser("glucose", __doc__).parse_args(argv)
    common.claim(arguments.out)
    rng = np.random.default_rng(arguments.seed)
    training, unseen = (
        simulate(plan_sessions(count, rng)) for count in ((40, 8) if arguments.quick else (200, 64))
    )
    common.write_csv(common.measure(training, list(STATES), rng), arguments.out / "sessions.csv")
    common.write_csv(unseen, arguments.out / "new_sessions.csv")

    models = common.run_job("glucose", arguments)
    scores = common.score(models, simulate, unseen, QUERIES, scored=("glucose", "insulin"))
    common.print_errors(scores)

    figure = Figure(figsize=(11, 6), layout="constrained")
    panels = figure.subplot_mosaic("abc;ade")
    gentlest = unseen.isel(trajectory=[unseen["intensity"].values.argmin()])
    harder, richer = {"intensity": 42}, {"carbohydrate": 0.75}
    asked = [common.intervene(gentlest, do) for do in (harder, richer)]
    common.draw_design(panels["a"], training, "intensity", "carbohydrate", asked)
    for panel, do, name in zip(
        "bcde", (harder, harder, richer, richer), ("glucose", "insulin") * 2, strict=True
    ):
        common.draw_effect(panels[panel], models, simulate, gentlest, do, name)
    panels["c"].legend(frameon=False)
    return common.finish("glucose", arguments, scores, figure)


if __name__ == "__main__":
    main()
