"""The benchmark's sizes and arms."""

from dataclasses import dataclass
from typing import Literal

from sci_reroute.bench.climate.experiments import Experiments


@dataclass(frozen=True)
class Training:
    updates: int
    horizon: int
    batch_size: int
    lr: float
    # Weather dominates the error at a point, but the climate depends on the small error in the zonal mean.
    zonal_weight: float = 10.0
    # With a quarter as much, the climate drifts, and the air is tied too loosely to the surface.
    noise: float = 4.0


@dataclass(frozen=True)
class Size:
    experiments: Experiments
    width: int
    blocks: int
    pretraining: tuple[Training, ...]
    finetuning: Training  # the same for every arm that is fine-tuned


SIZES = {
    "standard": Size(
        Experiments(season_days=90, abrupt_members=36, members=3),
        width=96,
        blocks=3,
        pretraining=(Training(8000, 1, 8, 2.5e-3), Training(1400, 4, 4, 8e-4), Training(600, 12, 4, 4e-4)),
        finetuning=Training(500, 8, 3, 7e-4),
    ),
    # Every stage, in minutes. Its figures mean nothing.
    "tiny": Size(
        Experiments(season_days=3, abrupt_members=4, members=1),
        width=16,
        blocks=1,
        pretraining=(Training(60, 1, 4, 4e-3), Training(10, 2, 4, 1e-3)),
        finetuning=Training(4, 2, 2, 3e-4),
    ),
}


@dataclass(frozen=True)
class Arm:
    """What is done to the pretrained emulator."""

    label: str
    pathway: Literal["table", "log", "rrtmg"] | None = None
    trained: bool = True
    jitter: bool = False
    calibrate: bool = False
    controlled: bool = False
    lr_share: float = 1.0


BASELINE, OURS = "baseline", "ours"
ARMS = {
    "pretrained": Arm("Pretrained", trained=False),
    # It has nothing to relearn, and at the others' learning rate its validation loss rises.
    BASELINE: Arm("Baseline", lr_share=0.25),
    "baseline-jitter": Arm("Baseline with jitter", jitter=True),
    "untuned": Arm("Pathway, no fine-tuning", "table", trained=False),
    "paper": Arm("The paper's ReRoute", "log"),
    OURS: Arm("ReRoute", "table", jitter=True, calibrate=True),
    "rrtmg": Arm("RRTMG's pathway", "rrtmg", jitter=True),
    "rrtmg-calibrated": Arm("RRTMG's pathway, calibrated", "rrtmg", jitter=True, calibrate=True),
    "controlled": Arm("With random-CO2 runs", controlled=True),
}
