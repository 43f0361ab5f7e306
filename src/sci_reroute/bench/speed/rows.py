"""The rows of the benchmark."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sci_reroute.bench.speed.workload import Workload
from sci_reroute.engine.training import DEFAULT_UPDATES

STEPS_IN_81_YEARS = 81 * 1460
LONG_TRAINING = 10_000  # Updates.


@dataclass(frozen=True)
class Row:
    """`count` steps or updates are timed, and judged by `target`. A `long_job` is also compiled."""

    name: str
    kind: str
    settings: dict[str, Any]
    count: int
    target: float | None = 2.0
    long_job: int | None = None
    long_target: float | None = None
    device: str = "cpu"
    half_target: float | None = None

    @property
    def turns(self) -> int:
        """How often each side is timed. Shared cores change speed from minute to minute."""
        return 1 if self.device == "cuda" else 3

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


def _to_loss(name: str, network: dict[str, Any]) -> Row:
    return Row(name, "loops.ToLoss", network, DEFAULT_UPDATES)


def _long(job: int, target: float) -> dict[str, Any]:
    return {"long_job": job, "long_target": target}


_MLP = {"network": "mlp", "grid": (), "width": 64}
_FNO_32, _FNO_128 = ({"network": "fno", "grid": (n, n), "width": 16, "modes": 16} for n in (32, 128))
_UNET = {"network": "unet", "grid": (32, 32), "width": 16}
_SMALL_ACE = {"grid": (32, 64), "width": 64, "blocks": 4}
_WIDE_ACE = {"grid": (96, 192), "width": 128, "blocks": 2}
_ACE2 = {"grid": (180, 360), "width": 384, "blocks": 8}
# Nothing was tuned on these sizes. They were drawn at random afterwards.
_OTHER_MLP = {"network": "mlp", "grid": (), "width": 49}
_OTHER_FNO = {"network": "fno", "grid": (25, 53), "width": 21, "modes": 18}
_OTHER_ACE = {"grid": (42, 84), "width": 85, "blocks": 3}
_GPU: dict[str, Any] = {"device": "cuda", "target": None}

# A long sweep is a million steps in all, or ten million on a GPU.
ROWS = [
    _sweep("mlp-what-if", _MLP, 1, 1, 10_000),
    _sweep("mlp-sweep", _MLP, 8, 31, 4000),
    _finetune("mlp-finetune", _MLP, 128, 1, 1000),
    _to_loss("mlp-to-loss", _MLP),
    _sweep("fno-32-sweep", _FNO_32, 2, 63, 60, **_long(10**6 // 128, 3.5)),
    _finetune("fno-32-finetune", _FNO_32, 16, 2, 144, **_long(LONG_TRAINING, 3.5)),
    _sweep("fno-128-sweep", _FNO_128, 1, 15, 40, **_long(10**6 // 16, 3.5)),
    _finetune("fno-128-finetune", _FNO_128, 4, 2, 48, **_long(LONG_TRAINING, 3.5)),
    _to_loss("fno-to-loss", _FNO_32),
    _to_loss("unet-to-loss", _UNET),
    Row("sfno-forward", "climate.Forward", _SMALL_ACE | {"batch": 1}, 150, 2.5),
    Row("sfno-wide-forward", "climate.Forward", _WIDE_ACE | {"batch": 1}, 20, 2.5),
    Row("ace-rollout", "climate.Rollout", _SMALL_ACE, 240, 2.5, **_long(STEPS_IN_81_YEARS, 4.0)),
    Row("ace-finetune", "climate.Finetune", _SMALL_ACE, 48, **_long(LONG_TRAINING, 2.5)),
    _sweep("other-mlp-sweep", _OTHER_MLP, 16, 10, 500),
    _finetune("other-mlp-finetune", _OTHER_MLP, 200, 3, 500),
    _to_loss("other-mlp-to-loss", _OTHER_MLP),
    _sweep("other-fno-sweep", _OTHER_FNO, 2, 11, 30),
    _finetune("other-fno-finetune", _OTHER_FNO, 9, 1, 48),
    Row("other-sfno-forward", "climate.Forward", _OTHER_ACE | {"batch": 2}, 60, 2.5),
    Row("other-ace-rollout", "climate.Rollout", _OTHER_ACE, 240, 2.5),
    Row("other-ace-finetune", "climate.Finetune", _OTHER_ACE, 48),
    Row(
        "gpu-ace2-rollout",
        "climate.Rollout",
        _ACE2,
        120,
        **_long(STEPS_IN_81_YEARS, 3),
        half_target=5,
        **_GPU,
    ),
    Row(
        "gpu-ace2-finetune", "climate.Finetune", _ACE2, 18, **_long(LONG_TRAINING, 2), half_target=3.5, **_GPU
    ),
    _sweep("gpu-fno-32-sweep", _FNO_32, 8, 255, 120, **_long(10**7 // 2048, 5), **_GPU),
    _finetune("gpu-fno-32-finetune", _FNO_32, 16, 2, 400, **_long(LONG_TRAINING, 5), **_GPU),
    _sweep("gpu-fno-128-sweep", _FNO_128, 2, 63, 120, **_long(10**7 // 128, 5), **_GPU),
    _finetune("gpu-fno-128-finetune", _FNO_128, 16, 2, 250, **_long(LONG_TRAINING, 5), **_GPU),
]
