"""fme on its own, as the peer in the speed benchmark."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any
from unittest import mock

import dacite
import torch
import xarray as xr
from fme.ace import InferenceConfig, Stepper, StepperConfig, run_inference_from_config
from fme.ace.aggregator.inference.main import InferenceAggregator
from fme.core.coordinates import HybridSigmaPressureCoordinate, LatLonCoordinates
from fme.core.dataset_info import DatasetInfo
from fme.core.timing import GlobalTimer

from sci_reroute.ace import recipe
from sci_reroute.ace.emulator import ace_of
from sci_reroute.ace.internals import work_alone
from sci_reroute.ace.pickles import read_checkpoint

__all__ = ["Stepper", "infer", "network_of", "stock_step", "write_untrained"]


def write_untrained(path: Path, step: dict[str, Any], data: xr.Dataset, layers: int) -> None:
    """A checkpoint on the grid of `data`. fme's own starting weights are so small as to hide a wrong layer."""
    work_alone()
    lat, lon = (torch.tensor(data[axis].values) for axis in ("lat", "lon"))
    ak, bk = (torch.tensor([float(data[f"{name}_{k}"]) for k in range(layers + 1)]) for name in ("ak", "bk"))
    grid = DatasetInfo(
        LatLonCoordinates(lat=lat, lon=lon),
        HybridSigmaPressureCoordinate(ak, bk),
        timestep=timedelta(hours=6),
    )
    torch.manual_seed(0)
    stepper = StepperConfig.from_state({"step": {"type": "single_module", "config": step}}).get_stepper(grid)
    for weights in stepper.modules.parameters():
        if weights.dim() > 1:
            weights.data.normal_(0, 0.3 / step["builder"]["config"]["embed_dim"] ** 0.5)
    torch.save({"stepper": stepper.get_state()}, path)


def network_of(checkpoint: Path) -> torch.nn.Module:
    work_alone()
    return Stepper.from_state(read_checkpoint(checkpoint)["stepper"]).modules[0].module.eval()


def infer(checkpoint: Path, initial: Path, forcing: Path, steps: int, window: int, out: Path) -> xr.Dataset:
    """The time means from fme's inference, with every output off that can be, and with no plots."""
    work_alone()
    settings = {
        "experiment_dir": str(out),
        "n_forward_steps": steps,
        "forward_steps_in_memory": min(window, steps),
        "checkpoint_path": str(checkpoint),
        "logging": {"log_to_wandb": False, "log_to_screen": False, "log_to_file": False},
        "initial_condition": {"path": str(initial)},
        "forcing_loader": {
            "dataset": {"data_path": str(forcing)},
            "num_data_workers": 4 * torch.cuda.is_available(),
        },
        "data_writer": {"save_prediction_files": False, "save_monthly_files": False},
        "aggregator": {
            "log_global_mean_time_series": False,
            "step_diagnostics": {"correction_scalars": False},
        },
    }
    config = dacite.from_dict(InferenceConfig, settings, dacite.Config(strict=True))
    with (
        GlobalTimer(),
        torch.no_grad(),
        mock.patch.object(InferenceAggregator, "get_summary_logs", lambda _: {}),
    ):
        run_inference_from_config(config)
    means = xr.open_dataset(out / "time_mean_diagnostics.nc")
    return means.rename({name: str(name).removeprefix("gen_map-") for name in means})


@contextmanager
def stock_step() -> Iterator[None]:
    """While active, a fine-tune gives fme's trainer fme's own step and network.

    The windows, the optimiser and the lean logging stay ours, which only helps the peer.
    """

    def step_of(model: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return {"type": "single_module", "config": asdict(ace_of(model).config)}

    with mock.patch.object(recipe, "step_of", step_of):
        yield
