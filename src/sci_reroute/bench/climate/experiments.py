"""Every run of the general circulation model (GCM): where it starts, and its CO2 and surface warming.

In the training runs the surface warms by 2 K for each doubling of CO2, so neither varies without the other.
"""

from dataclasses import dataclass, replace

import numpy as np

STEPS_PER_DAY = 4
REFERENCE_PPM = 420.0
EARLY_PPM = 300.0
EQUILIBRIA = (1, 2, 4)
DRAWS_PER_SEASON = 3
TWIN = "-twin"
PATCH = "0,140,4"  # 4 K in the west Pacific's warm pool.


def warming_at(ppm: float) -> float:
    """The surface warming, in kelvin, that goes with this CO2 in the training data."""
    return 2 * float(np.log2(ppm / REFERENCE_PPM))


@dataclass(frozen=True)
class Run:
    """One integration. `ppm` goes from its first value to its second geometrically, and `warming` linearly.

    Args:
        parent: the run, and the day of it, whose state this one starts from. None starts from rest.
        year: moves the calendar to this year, whose observed sea-temperature anomalies then apply.
        draws: if given, the seed of a new CO2 each month, log-uniform between the two values of `ppm`.
        twin: perturb the first state, which gives the same climate with other weather.
        slab: the open sea is a mixed layer, which the surface fluxes heat.
        patch: further warming, as `--sst-patch` takes it.
    """

    name: str
    parent: tuple[str, int] | None
    days: int
    ppm: tuple[float, float]
    warming: tuple[float, float]
    year: int | None = None
    draws: int | None = None
    twin: bool = False
    slab: bool = False
    patch: str | None = None

    @property
    def steps(self) -> int:
        return self.days * STEPS_PER_DAY

    @property
    def end(self) -> tuple[str, int]:
        return self.name, self.days

    def co2_ppm(self, season_days: int) -> np.ndarray:
        if self.draws is None:
            return np.geomspace(*self.ppm, self.steps)
        month = season_days * STEPS_PER_DAY // DRAWS_PER_SEASON
        low, high = np.log(self.ppm)
        drawn = np.random.default_rng(self.draws).uniform(low, high, self.steps // month)
        return np.exp(drawn).repeat(month)

    def surface_warming(self) -> np.ndarray:
        return np.linspace(*self.warming, self.steps)


@dataclass(frozen=True)
class Experiments:
    """The runs at one size. A year is four seasons, and an abrupt member lasts one.

    `members` counts the training years in each climate.
    """

    season_days: int
    members: int
    abrupt_members: int
    slab_members: int
    historical_members: int

    @property
    def year_days(self) -> int:
        return 4 * self.season_days

    def spin_ups(self) -> list[Run]:
        climates = {"early": EARLY_PPM} | {f"{times}x": times * REFERENCE_PPM for times in EQUILIBRIA}
        days = 4 * self.season_days // 3
        return [_steady(f"spin-up-{name}", None, days, ppm, 1980) for name, ppm in climates.items()]

    def equilibria(self, member: int = 0) -> list[Run]:
        """A year at each CO2. The members have the sea-temperature anomalies of different years."""
        suffix, later = (f"-member-{member}" if member else ""), 3 * member
        return [
            _steady(
                f"{times}x{suffix}", spin_up.end, self.year_days, spin_up.ppm[0], 1984 + 2 * times + later
            )
            for times, spin_up in zip(EQUILIBRIA, self.spin_ups()[1:], strict=True)
        ]

    def training(self) -> list[Run]:
        """For each member, a year's AMIP-like ramp and the equilibria."""
        return [
            run
            for member in range(self.members)
            for run in (self._historical(f"ramp-{member}", 1981 + member, years=1), *self.equilibria(member))
        ]

    def validation(self) -> list[Run]:
        """Each equilibrium goes on: for a year at 1x, where the development scenarios branch off."""
        lengths = (self.year_days, self.season_days, self.season_days)
        return [
            replace(run, name=f"{run.name}-later", parent=run.end, days=days, year=None)
            for run, days in zip(self.equilibria(), lengths, strict=True)
        ]

    def controlled(self) -> list[Run]:
        """The controlled experiments that ReRoute does without: random CO2 over each equilibrium's surface."""
        return [
            _random(f"controlled-{times}x", run, 2 * self.season_days, 1993 + times, draws=times)
            for times, run in zip(EQUILIBRIA, self.equilibria(), strict=True)
        ]

    def development(self) -> dict[str, list[Run]]:
        """The scenarios on which settings are chosen."""
        later = self.validation()[0]
        return {
            "unshifted": [later],
            "abrupt_2x": self._abrupt(later, times=2, members=4),
            "sst_plus_2k": [replace(later, name="sst-plus-2k", warming=(2, 2))],
        }

    def control(self) -> Run:
        """A held-out year at 1x, which gives the abrupt members their first states."""
        return _steady("control", self.validation()[0].end, self.year_days, REFERENCE_PPM, 2004)

    def held_out(self) -> dict[str, list[Run]]:
        """The published scenarios."""
        control, days = self.control(), 2 * self.year_days
        amip = [
            self._historical(f"amip-{member}", 2000 + 3 * member, years=2)
            for member in range(self.historical_members)
        ]
        return {
            "abrupt_4x": self._abrupt(control, times=4, members=self.abrupt_members),
            "abrupt_4x_slab": [
                replace(run, name=f"{run.name}-slab", slab=True)
                for run in self._abrupt(control, times=4, members=self.slab_members)
            ],
            "random_co2": [
                _random("random-co2-cool", control, days, 2007, draws=31),
                _random("random-co2-warm", self.validation()[2], days, 2010, draws=32),
            ],
            "sst_plus_4k": [self.responses()["warm_seas"]],
            "amip": amip,
            "fixed_co2": [replace(run, name=f"{run.name}-fixed-co2", ppm=(EARLY_PPM,) * 2) for run in amip],
        }

    def responses(self) -> dict[str, Run]:
        """Two more years of the control, and the three changes of them that the diagnostics are checked on."""
        control = self.control()
        unforced = replace(control, name="unforced", parent=control.end, days=2 * self.year_days, year=None)
        return {
            "unforced": unforced,
            "quadrupled": replace(unforced, name="quadrupled", ppm=(4 * REFERENCE_PPM,) * 2),
            "warm_seas": replace(unforced, name="sst-plus-4k", warming=(4, 4)),
            "warm_patch": replace(unforced, name="warm-patch", patch=PATCH),
        }

    def twins(self) -> dict[str, list[Run]]:
        """Some members run again, whose score against the first runs is the noise floor."""
        held_out = self.held_out()
        repeated = {"abrupt_4x": held_out["abrupt_4x"][::2], "amip": held_out["amip"][:1]}
        return {
            scenario: [replace(run, name=f"{run.name}{TWIN}", twin=True) for run in runs]
            for scenario, runs in repeated.items()
        }

    def learned_from(self) -> list[Run]:
        """The runs whose every step is stored."""
        return [*self.training(), *self.validation(), *self.controlled()]

    def everything(self) -> list[Run]:
        scored = (self.development(), self.held_out(), self.twins())
        members = [run for scenarios in scored for runs in scenarios.values() for run in runs]
        others = [self.control(), *members, *self.responses().values()]
        return list(dict.fromkeys([*self.spin_ups(), *self.learned_from(), *others]))

    def _historical(self, name: str, year: int, years: int) -> Run:
        start, warming = self.spin_ups()[0].end, (warming_at(EARLY_PPM), 0.0)
        return Run(name, start, years * self.year_days, (EARLY_PPM, REFERENCE_PPM), warming, year)

    def _abrupt(self, parent: Run, times: int, members: int) -> list[Run]:
        ppm = times * REFERENCE_PPM
        days = [parent.days * (member + 1) // members for member in range(members)]
        return [
            Run(f"abrupt-{times}x-{day:03}", (parent.name, day), self.season_days, (ppm, ppm), (0, 0))
            for day in days
        ]


def _steady(name: str, parent: tuple[str, int] | None, days: int, ppm: float, year: int) -> Run:
    return Run(name, parent, days, (ppm, ppm), (warming_at(ppm), warming_at(ppm)), year)


def _random(name: str, parent: Run, days: int, year: int, draws: int) -> Run:
    """CO2 within the training range, so that only its independence of the surface is new."""
    return Run(name, parent.end, days, (EARLY_PPM, 4 * REFERENCE_PPM), parent.warming, year, draws)
