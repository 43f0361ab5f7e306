"""Every command of docs/ace.md, taken from the page, on tiny data that are laid out as Ai2's."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from ace.families import CO2, FORCINGS, SLAB, STATE, make_data

from sci_reroute.ace.__main__ import main as launch

PAGE = (Path(__file__).parents[2] / "docs" / "ace.md").read_text()
NEED_A_CONNECTION = ("pip ", "hf ")
# Lengths are cut down. Nothing else in a command changes, but that one rank runs it and few variables are kept.
SHORTER = {"--days": "2", "--monthly-starts": "2", "--spin-up": "0", "--members": "2"}
KEPT = ["TMP2m", "PRATEsfc", "ULWRFtoa", "USWRFtoa", "tendency_of_total_water_path_due_to_advection"]
REPORTED = ("fixed/", "greens/")


def write_repository(folder, checkpoint):
    """allenai/ACE2-ERA5: forcing by year, monthly starting states, and monthly training files of 1940."""
    data = make_data(20, start="1940-01-01T12").convert_calendar("proleptic_gregorian", use_cftime=False)
    forcing = data[[*FORCINGS, "surface_temperature", CO2]]
    files = {
        "forcing_data/forcing_1940.nc": forcing,
        "initial_conditions/ic_1940.nc": data[list(STATE)].isel(time=[0, 6]),
        "training_validation_data/training_validation/1940010100.nc": data,
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True)
        content.to_netcdf(folder / name, unlimited_dims=["time"])
    shutil.copy(checkpoint, folder / "ace2_era5_ckpt.tar")
    return data


def write_shield(path, start, times, co2, calendar="proleptic_gregorian"):
    """A zarr store on grid_yt and grid_xt from 06Z, whose tendency is NaN at the first time."""
    data = make_data(times, start=f"{start}T06", calendar=calendar).rename(
        latitude="grid_yt", longitude="grid_xt"
    )
    data[CO2] = ("time", np.resize(np.float32(co2) * 1e-6, times))
    data[KEPT[-1]][0] = np.nan
    data = data[KEPT] if "member" in path else data if "1x" in path else data.drop_vars(SLAB)
    data.drop_vars([name for name in data if not data[name].dims]).to_zarr(path, consolidated=False)


def commands():
    blocks = re.findall(r"```bash\n(.*?)```", PAGE, re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.strip() and not line.startswith(("#", *NEED_A_CONNECTION))]


def shortened(line):
    printed = subprocess.run(
        ["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, text=True, check=True
    )
    words = printed.stdout.split("\0")[:-1]
    words = [SHORTER.get(before, word) for before, word in zip(["", *words], words, strict=False)]
    words = words[words.index("ace") + 1 :]
    if words[0] == "finetune":
        words += ["--updates", "2", "--lr", "1e-3"]
    if words[0] == "what-if":
        words += [] if "--days" in words or "random/" in words else ["--steps", "4"]
        words += [] if "1940/" in words else [f"--variable={name}" for name in KEPT]
    return words + ["--no-report"] * (words[0] in ("what-if", "analyse") and not set(REPORTED) & set(words))


def test_every_command_on_the_page_runs(reroute, checkpoints, tmp_path, monkeypatch):
    pytest.importorskip("climt")
    from fme.ace.aggregator.inference.main import InferenceAggregator

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(InferenceAggregator, "get_summary_logs", lambda _: {})  # fme's plots are slow.
    era5 = write_repository(Path("era5"), checkpoints["era5"])
    shutil.copy(checkpoints["shield"], "no_rc.tar")
    write_shield("shield/amip", "1979-01-01", 8, [336, 337], "julian")
    for name in ("amip-held-out", "amip-constant-co2"):
        shutil.copytree("shield/amip", f"shield/{name}")
    for factor, times in ((1, 134), (2, 8), (4, 8)):
        write_shield(f"shield/{factor}xCO2", "2031-01-01", times, 363.43 * factor)
    for month in (1, 2):
        write_shield(f"shield/abrupt-4xCO2/member-{month}", f"2031-0{month}-01", 8, 1453.7)
    write_shield("shield/random-co2", "2019-10-01", 5, [363, 91, 1453])
    (era5["surface_temperature"][0] / 288).drop_vars("time").to_netcdf("warming.nc")
    Path("ssp245.csv").write_text("year,CO2\n1900,296\n2100,603\n")
    config = {
        "experiment_dir": "fme",
        "n_forward_steps": 1,
        "forward_steps_in_memory": 1,
        "checkpoint_path": "run/model.tar",
        "initial_condition": {"path": "era5/initial_conditions/ic_1940.nc"},
        "forcing_loader": {"dataset": {"data_path": "era5/forcing_data"}},
        "logging": {"log_to_wandb": False, "log_to_file": False, "log_to_screen": False},
    }
    Path("config.yaml").write_text(json.dumps(config))

    said = {}
    for line in commands():
        if line.startswith("python -m sci_reroute.ace"):
            launch(line.split("#")[0].split()[3:])
        else:
            words = shortened(line.replace("2013-2022", "1940"))
            said[" ".join(words[:2])] = reroute(*words)
    for run in ("amip", "1xCO2", "2xCO2", "4xCO2"):
        assert re.search(rf"{run}: train on .*; validate on", said["finetune no_rc.tar"])
    assert "over 2 members" in said["score abrupt/"] and "member-wise" in said["score random/"]
    assert "effective radiative forcing" in set(pd.read_csv("fixed/diagnostics.csv")["quantity"])
    assert "false discovery rate" in Path("fixed/report.html").read_text()
    assert np.isfinite(xr.load_dataset("greens/effects.nc")["greens_function"]).any()
    assert all(
        Path(name).exists() for name in ("1940/rerouted-levels.nc", "ssp/extremes.nc", "fme/restart.nc")
    )
