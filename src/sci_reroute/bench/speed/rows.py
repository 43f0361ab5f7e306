"""The rows of the benchmark."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sci_reroute.bench.speed.workload import Workload

STEPS_IN_81_YEARS = 81 * 1460
UPDATES_OF_A_LONG_JOB = 10_000


@dataclass(frozen=True)
class Row:
    """`count` steps or updates are timed. A row with a `long_job` is also compiled, and judged at that length.

    A row with no `target` has a size that nothing was tuned on.
    """

    name: str
    kind: str
    settings: dict[str, Any]
    count: int
    target: float | None = None
    long_job: int | None = None
    device: str = "cpu"
    half_target: float | None = None

    @property
    def turns(self) -> int:
        """How often each side is timed. Shared cores change speed from minute to minute."""
        return 1 if self.device == "cuda" else 5 if self.target else 3

    @property
    def module(self) -> str:
        return f"{__package__}.{self.kind.partition('.')[0]}"

    def workload(self, folder: Path) -> Workload:
        """Imported here, since only some rows need fme."""
        kind = getattr(importlib.import_module(self.module), self.kind.partition(".")[2])
        return kind(folder, self.device, **self.settings)


def _sweep(name: str, network: dict[str, Any], runs: int, points: int, count: int, **row: Any) -> Row:
    return Row(name, "loops.Sweep", network | {"runs": runs, "points": points}, count, **row)


def _finetune(name: str, network: dict[str, Any], batch: int, horizon: int, count: int, **row: Any) -> Row:
    return Row(name, "loops.Finetune", network | {"batch_size": batch, "horizon": horizon}, count, **row)


_FNO_32, _FNO_128 = ({"grid": (size, size), "width": 16, "modes": 16} for size in (32, 128))
_OTHER_FNO = {"grid": (48, 80), "width": 24, "modes": 12}
_MLP, _OTHER_MLP = ({"grid": (), "width": width} for width in (64, 96))
_SMALL_ACE = {"grid": (32, 64), "width": 64, "blocks": 4}
_OTHER_ACE = {"grid": (45, 90), "width": 40, "blocks": 3}
_ACE2 = {"grid": (180, 360), "width": 384, "blocks": 8}
_LONG: dict[str, Any] = {"long_job": UPDATES_OF_A_LONG_JOB}
_GPU: dict[str, Any] = {"device": "cuda", "target": 5.0}

# A long sweep is a million steps in all.
ROWS = [
    _sweep("mlp-what-if", _MLP, 1, 1, 10_000, target=1.0),
    _sweep("mlp-sweep", _MLP, 8, 31, 4000, target=1.0),
    _finetune("mlp-finetune", _MLP, 128, 1, 1000, target=1.0),
    _sweep("fno-32-sweep", _FNO_32, 2, 63, 60, target=2.5, long_job=10**6 // 128),
    _finetune("fno-32-finetune", _FNO_32, 16, 2, 288, target=2.5, **_LONG),
    _sweep("fno-128-sweep", _FNO_128, 1, 15, 40, target=2.5, long_job=10**6 // 16),
    _finetune("fno-128-finetune", _FNO_128, 4, 2, 64, target=2.5, **_LONG),
    Row("ace-rollout", "climate.Rollout", _SMALL_ACE, 240, target=2.0, long_job=STEPS_IN_81_YEARS),
    Row("ace-finetune", "climate.Finetune", _SMALL_ACE, 48, target=2.0, **_LONG),
    _sweep("other-mlp-sweep", _OTHER_MLP, 50, 59, 500),
    _finetune("other-mlp-finetune", _OTHER_MLP, 50, 5, 500),
    _sweep("other-fno-sweep", _OTHER_FNO, 3, 10, 30),
    _finetune("other-fno-finetune", _OTHER_FNO, 6, 3, 16),
    Row("other-ace-rollout", "climate.Rollout", _OTHER_ACE, 120),
    Row("other-ace-finetune", "climate.Finetune", _OTHER_ACE, 24),
    Row("gpu-ace2-rollout", "climate.Rollout", _ACE2, 120, 3.0, STEPS_IN_81_YEARS, "cuda", half_target=5.0),
    Row(
        "gpu-ace2-finetune",
        "climate.Finetune",
        _ACE2,
        18,
        2.0,
        UPDATES_OF_A_LONG_JOB,
        "cuda",
        half_target=3.5,
    ),
    _sweep("gpu-fno-32-sweep", _FNO_32, 8, 255, 120, long_job=10**7 // 2048, **_GPU),
    _finetune("gpu-fno-32-finetune", _FNO_32, 16, 2, 400, **_LONG, **_GPU),
    _sweep("gpu-fno-128-sweep", _FNO_128, 2, 63, 120, long_job=10**7 // 128, **_GPU),
    _finetune("gpu-fno-128-finetune", _FNO_128, 16, 2, 250, **_LONG, **_GPU),
]
