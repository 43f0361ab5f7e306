"""The benchmark's sizes and arms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from sci_reroute.bench.climate.experiments import Experiments

DETERMINISTIC, STOCHASTIC, CONTROLLED = "deterministic", "stochastic", "controlled"


@dataclass(frozen=True)
class Training:
    """A phase of pretraining. A fine-tune goes on with the settings of the last."""

    updates: int
    horizon: int
    batch_size: int
    lr: float
    # Weather dominates the error at a point, but the climate depends on the small error in the zonal mean.
    zonal_weight: float = 10.0
    # With a quarter as much, the climate drifts, and the air is tied too loosely to the surface.
    noise: float = 4.0
    loss: str | None = None  # By default the squared error, or a stochastic emulator's CRPS.

    @property
    def steps(self) -> int:
        return self.updates * self.horizon * self.batch_size


@dataclass(frozen=True)
class Backbone:
    """An emulator to pretrain, and the length of each fine-tune of it."""

    width: int
    blocks: int
    phases: tuple[Training, ...]
    updates: int


@dataclass(frozen=True)
class Size:
    experiments: Experiments
    backbones: Mapping[str, Backbone]
    seeds: int


_STANDARD = Backbone(
    96, 3, (Training(6500, 1, 8, 2.5e-3), Training(1500, 4, 3, 8e-4), Training(1000, 8, 3, 4e-4)), updates=250
)
_CONTROLLED = replace(
    _STANDARD, phases=(Training(4500, 1, 8, 2.5e-3), Training(1000, 4, 3, 8e-4), Training(500, 8, 3, 4e-4))
)
_NOISY = Backbone(
    64,
    3,
    (
        Training(3500, 1, 8, 2.5e-3, loss="mse"),
        Training(600, 4, 3, 8e-4, loss="mse"),
        Training(400, 8, 2, 4e-4),
    ),
    updates=150,
)
_TINY = Backbone(
    16, 1, (Training(60, 1, 4, 4e-3), Training(8, 2, 2, 1e-3), Training(4, 2, 2, 3e-4)), updates=4
)

SIZES = {
    "standard": Size(
        Experiments(90, members=3, abrupt_members=12, slab_members=36, historical_members=4),
        {DETERMINISTIC: _STANDARD, STOCHASTIC: _NOISY, CONTROLLED: _CONTROLLED},
        seeds=3,
    ),
    # Every stage, in minutes. Its figures mean nothing.
    "tiny": Size(
        Experiments(3, members=1, abrupt_members=4, slab_members=4, historical_members=2),
        dict.fromkeys((DETERMINISTIC, STOCHASTIC, CONTROLLED), _TINY),
        seeds=2,
    ),
}

BASELINE, OURS = "baseline", "ours"


@dataclass(frozen=True)
class Arm:
    """What is done to a pretrained emulator.

    Attributes:
        options: of `reroute ace finetune`, beside the data, the length and the seed. None is no fine-tune.
        pathway: the GCM's own, in this form. Without one, the command builds RRTMG's unless it is told not to.
        phase: the one of pretraining after which the emulator is taken.
        seeded: fine-tuned with every seed, and not only the first.
        scenarios: those that it answers, or else all.
        baseline: the arm whose error it is compared with.
    """

    label: str
    options: tuple[str, ...] | None = ()
    pathway: Literal["table", "log"] | None = None
    backbone: str = DETERMINISTIC
    phase: int = -1
    seeded: bool = False
    scenarios: tuple[str, ...] = ()
    baseline: str = BASELINE


# It has nothing to relearn. At the checkpoint's own learning rate its validation loss rises, and it gains nothing.
_AS_IT_IS = ("--no-reroute", "--lr", "1e-4")
_SHIFTED = ("abrupt_4x", "random_co2", "sst_plus_4k")
_STOCHASTIC: dict[str, Any] = {
    "backbone": STOCHASTIC,
    "baseline": "stochastic-baseline",
    "scenarios": ("abrupt_4x_slab", "random_co2", "amip"),
}
ARMS = {
    "pretrained": Arm("Pretrained", None),
    BASELINE: Arm("Baseline", _AS_IT_IS, seeded=True),
    "paper": Arm(
        "The paper's ReRoute", ("--no-calibrate", "--no-jitter", "--no-hold"), "log", scenarios=_SHIFTED
    ),
    OURS: Arm("ReRoute", pathway="table", seeded=True),
    "unheld": Arm("ReRoute, not held", ("--no-hold",), "table", scenarios=(*_SHIFTED, "amip")),
    "rrtmg": Arm("ReRoute, RRTMG's pathway", scenarios=_SHIFTED),
    **{
        f"controlled-{phase + 1}": Arm(
            f"Random-CO2 runs, phase {phase + 1}",
            None,
            backbone=CONTROLLED,
            phase=phase,
            scenarios=_SHIFTED[:2],
        )
        for phase in range(3)
    },
    "stochastic-baseline": Arm("Stochastic baseline", _AS_IT_IS, **_STOCHASTIC),
    "stochastic-ours": Arm("Stochastic ReRoute", pathway="table", **_STOCHASTIC),
}
