import numpy as np
import pytest
import torch
import xarray as xr

import sci_reroute as rr

pytest.importorskip("fme")
from sci_reroute.bench.climate.pretraining import Network, pretrain
from sci_reroute.bench.climate.protocol import Training

NETWORK = Network(["u"], ["flux"], ["push"], next_step=["push"], width=8, blocks=1)
PHASES = [Training(40, 1, 4, 0.03, zonal_weight=0, noise=0), Training(2, 2, 4, 1e-4, zonal_weight=0, noise=0)]


def pushed(seed):
    """Each step, u gains the push that is stored at the step's end."""
    push = np.random.default_rng(seed).normal(size=(20, 8, 16)).astype("f4")
    fields = {"push": push, "u": 50 + push.cumsum(0), "flux": 3 * push}
    coordinates = {
        "time": xr.date_range("2001", periods=20, freq="6h"),
        "latitude": np.degrees(np.arcsin(np.polynomial.legendre.leggauss(8)[0])),
        "longitude": np.arange(16) * 22.5,
    }
    layers = {"ak_0": 0.0, "ak_1": 0.0, "bk_0": 0.0, "bk_1": 1.0}
    return xr.Dataset(
        {name: (list(coordinates), values) for name, values in fields.items()} | layers, coordinates
    )


def test_the_checkpoint_has_learned_the_step_and_an_interrupted_run_reaches_it_too(tmp_path, monkeypatch):
    runs, unseen = [pushed(0), pushed(1)], pushed(2)
    whole, resumed = (
        {tmp_path / f"{name}-{number}.tar": phase for number, phase in enumerate(PHASES)}
        for name in ("whole", "resumed")
    )
    pretrain(NETWORK, runs, [pushed(3)], whole)
    model = rr.ace.load(tmp_path / "whole-1.tar")
    errors = rr.evaluate(model, unseen, steps=1, progress=False).isel(time=1)
    assert errors["u"] < 0.3 and errors["flux"] < 0.9  # Knowing nothing gives 1 and 3.

    finetune = rr.ace.finetune

    def interrupted(*arguments, **options):
        finetune(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rr.ace, "finetune", interrupted)
        pretrain(NETWORK, runs, [pushed(3)], resumed)
    pretrain(NETWORK, runs, [pushed(3)], resumed)
    torch.testing.assert_close(rr.ace.load(tmp_path / "resumed-1.tar").state_dict(), model.state_dict())
