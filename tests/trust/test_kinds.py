"""One battery over every kind of emulator, and the formats that must keep opening."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from library.test_step import rod
from toys import KEEP, linear_emulator, relaxation
from trust.cases import BOTH, entangled

import sci_reroute as rr

FIXTURES = Path(__file__).parent / "fixtures"
HALF = rr.Linear("a", {"x": 0.5})


def static():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 200))
    data = xr.Dataset(
        {name: ("trajectory", x) for name, x in {"a": a, "b": b, "x": a + np.sin(3 * b)}.items()}
    )
    return linear_emulator(inputs=["a", "b"]), data, HALF


def history():
    return linear_emulator(history=2), entangled(scatter=0.3, noise=0.05, steps=40), HALF


def stochastic():
    return relaxation(lambda x: 0.01 * torch.randn_like(x)), entangled(noise=0.01), HALF


def ragged():
    data = entangled()
    known = data.time < 8 + data.trajectory % 14
    return relaxation(), data.assign(x=data.x.where(known), a=data.a.where(known)), HALF


def one_long_run():
    rng = np.random.default_rng(0)
    (a, b), x = rng.random((2, 300)), [0.0]
    for step in range(299):
        x.append(KEEP * x[-1] + a[step] + 2 * b[step])
    dates = xr.date_range("2000-01-01", periods=300, calendar="noleap", use_cftime=True)
    return (
        relaxation(),
        xr.Dataset({"x": ("time", x), "a": ("time", a), "b": ("time", b)}, {"time": dates}),
        HALF,
    )


def spatial_driver():
    rng = np.random.default_rng(0)
    a, b = rng.random((24, 1, 1, 1)) * rng.random((24, 1, 5, 6)), rng.random((24, 1, 1, 1))
    kept = KEEP ** np.arange(9)[:, None, None]
    x = rng.random((24, 1, 5, 6)) * kept + (a + 2 * b) * (1 - kept) / (1 - KEEP)
    fields = {"x": ((*BOTH, "lat", "lon"), x), "a": (("trajectory", "lat", "lon"), a[:, 0])}
    return (
        relaxation(),
        xr.Dataset(fields | {"b": ("trajectory", b.ravel())}, {"lat": np.linspace(60, -60, 5)}),
        HALF,
    )


def constrained():
    """The end of the rod is prescribed, so the pathway does nothing there."""
    rng = np.random.default_rng(0)
    start = xr.Dataset(
        {"heat": ((*BOTH, "cell"), rng.random((20, 9, 5))), "sun": (BOTH, rng.random((20, 9)))}
    )
    start["gas"] = ("trajectory", rng.random(20))
    data = start.assign(rr.what_if(rod(keep=1.0), start).factual)
    return rod(keep=1.0), data, rr.Linear("gas", {"heat": 0.5, "absorbed": 0.5})


@pytest.mark.parametrize(
    "kind", [static, history, stochastic, ragged, one_long_run, spatial_driver, constrained]
)
def test_every_kind_is_calibrated_assessed_and_reported(kind, tmp_path):
    emulator, data, pathway = kind()
    (driver,) = pathway.drivers
    model = rr.ReRouted(emulator, {driver: 0.0}, pathway)
    assert rr.assess(model, data).gain.estimate == pytest.approx(2, abs=0.1)
    for each in (model, emulator):
        rr.finetune(each, data, updates=0)
        assert rr.what_if(each, data).assessment.support in ("observed", "interpolated")
        assert rr.assess(each, data, {driver: lambda values: values + 5}).support == "extrapolated"
    assert model.gains[driver] == pytest.approx(2, abs=0.1)
    members = 3 if kind is stochastic else None
    answer, baseline = (rr.what_if(each, data, {driver: 0.5}, members=members) for each in (model, emulator))
    assert answer.assessment.leftover.status != "flagged" and baseline.assessment.leftover is None
    assert not baseline.assessment.gain.identified and baseline.assessment.gain.value == 1
    json.dumps(answer.assessment.to_dict(), allow_nan=False)
    page = answer.report(tmp_path / "report.html", baseline=baseline, variables=model.outputs[:1]).read_text()
    assert f"Effect on {model.outputs[0]}" in page


def test_a_field_is_extrapolated_by_its_mean_although_every_cell_is_in_range():
    emulator, data, _ = spatial_driver()
    assert rr.assess(emulator, data, {"a": 0.95 * float(data.a.max())}).support == "extrapolated"
    assert rr.assess(emulator, data, {"a": data.a.isel(trajectory=3)}).support == "interpolated"


def test_version_1_keeps_opening():
    model = rr.load(FIXTURES / "model-v1", relaxation())
    found = rr.assess(model, entangled(count=12, steps=4), {"a": 3.0})
    stored = rr.open_answer(FIXTURES / "answer-v1.nc").assessment
    for each in (found, stored):
        assert each.support == "extrapolated" and each.gain.value == pytest.approx(2) and "prox" in str(each)
    model.record["trust"]["version"] = 3
    with pytest.raises(rr.ReRouteError, match="Upgrade"):
        rr.assess(model, entangled())
