"""Three nonlinear systems, each with two states, a queried driver and a proxy that moves with it.

Each is defined by its Euler step, x' = x + dt (rest(x, proxy) + main(x, s) + minor(x, s)), so its pathway is
exact. A pathway "missing a term" leaves `minor` out.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

import sci_reroute as rr
from sci_reroute.core.fields import Fields
from sci_reroute.core.pathways import Pathway, add_fields

Rates = Callable[[Fields], Fields]


@dataclass(frozen=True)
class System:
    """`starts` and `ranges` bound the starting states and the drivers, the queried one first."""

    dt: float
    starts: dict[str, tuple[float, float]]
    ranges: dict[str, tuple[float, float]]
    steady: bool  # Whether the drivers stay fixed through a run.
    rest: Rates
    main: Rates
    minor: Rates
    units: dict[str, str]

    @property
    def driver(self) -> str:
        return next(iter(self.ranges))

    @property
    def reference(self) -> dict[str, float]:
        return {self.driver: sum(self.ranges[self.driver]) / 2}

    def step(self, fields: Fields) -> Fields:
        rates = add_fields(self.rest(fields), self.main(fields), self.minor(fields))
        return {name: fields[name] + self.dt * rates[name] for name in self.starts}

    def simulator(self) -> rr.Emulator:
        return rr.Emulator(self.step, [*self.starts, *self.ranges], self.starts)

    def pathway(self, scale: float = 1, complete: bool = True) -> Pathway:
        def rates(fields: Fields) -> Fields:
            return add_fields(self.main(fields), self.minor(fields) if complete else {})

        def direct_effect(fields: Fields, reference: Fields) -> Mapping[str, Tensor]:
            actual, pinned = rates(fields), rates(fields | reference)
            return {name: scale * self.dt * (actual[name] - pinned[name]) for name in actual}

        return direct_effect


def _reaction(fields: Fields) -> Tensor:
    return fields["catalyst"] * fields["reactant"] * torch.exp(2500 * (1 / 330 - 1 / fields["temperature"]))


def _doublings(fields: Fields) -> Tensor:
    return torch.log2(fields["CO2"] / 280)


SYSTEMS = {
    # A stirred tank. The catalyst speeds an Arrhenius reaction, which gives off heat.
    "reactor": System(
        dt=0.05,
        starts={"reactant": (0.1, 1.0), "temperature": (305, 355)},
        ranges={"catalyst": (0.3, 1.5), "jacket": (310, 345)},
        steady=True,
        rest=lambda f: {
            "reactant": 0.5 * (1 - f["reactant"]),
            "temperature": 0.7 * (f["jacket"] - f["temperature"]),
        },
        main=lambda f: {"reactant": -_reaction(f)},
        minor=lambda f: {"temperature": 15 * _reaction(f)},
        units={"reactant": "mol/L", "temperature": "K", "catalyst": "g/L", "jacket": "K"},
    ),
    # A two-layer energy balance with an ice feedback. Carbon dioxide forces a warm surface more strongly.
    "climate": System(
        dt=1,
        starts={"surface": (-1, 5), "deep": (-1, 3)},
        ranges={"CO2": (300, 700), "aerosol": (0, 1.5)},
        steady=False,
        rest=lambda f: {
            "surface": (
                -1.4 * f["surface"]
                + 0.6 * torch.tanh(f["surface"] / 2)
                - 0.7 * (f["surface"] - f["deep"])
                - torch.log1p(f["aerosol"])
            )
            / 12,
            "deep": 0.7 * (f["surface"] - f["deep"]) / 40,
        },
        main=lambda f: {"surface": 3.7 * _doublings(f) / 12},
        minor=lambda f: {"surface": 0.9 * _doublings(f) * (f["surface"] - 2) / 12},
        units={"surface": "K", "deep": "K", "CO2": "ppm"},
    ),
    # A damped pendulum in a wind. The motor's torque falls as it speeds up.
    "pendulum": System(
        dt=0.1,
        starts={"angle": (-1.5, 1.5), "speed": (-1.5, 1.5)},
        ranges={"torque": (-0.6, 0.6), "wind": (-0.8, 0.8)},
        steady=False,
        rest=lambda f: {
            "angle": f["speed"],
            "speed": -2 * torch.sin(f["angle"]) - 0.7 * f["speed"] + f["wind"] * torch.cos(f["angle"]),
        },
        main=lambda f: {"speed": f["torque"]},
        minor=lambda f: {"speed": -0.4 * f["torque"] * f["speed"]},
        units={"angle": "rad", "speed": "rad/s", "torque": "1/s^2", "wind": "1/s^2"},
    ),
}
