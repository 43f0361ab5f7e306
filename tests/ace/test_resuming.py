"""ACE's folders after a stop, from this release and from the first."""

import shutil
from pathlib import Path

import pytest
import xarray as xr
from ace.families import make_data

from sci_reroute import ReRouteError, ace
from sci_reroute.ace.analysis import Analysis
from sci_reroute.engine.ledger import Ledger

FIXTURES = Path(__file__).parent / "fixtures"
ASKED = {"steps": 4, "variables": ["ULWRFtoa"], "mean": None, "report": False}


def ask(out, co2="2x", data=None, **options):
    model, data = ace.load(FIXTURES / "model-1.tar"), data or make_data(8)
    return ace.what_if(model, data, out, co2=co2, **ASKED | options)["rerouted"]


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_a_stopped_what_if_of_the_first_format_resumes(tmp_path):
    shutil.unpack_archive(FIXTURES / "stopped-1.tar.xz", tmp_path)
    with pytest.raises(ReRouteError, match="differs in its CO2"):
        ask(tmp_path / "what-if", "3x")
    xr.testing.assert_allclose(ask(tmp_path / "what-if").effect, ask(tmp_path / "new").effect, atol=1e-3)


def test_a_finished_run_stays_until_its_replacement_is_whole(tmp_path, monkeypatch):
    doubled = ask(tmp_path)
    expected = doubled.counterfactual.compute()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Analysis, "write", interrupt)
        ask(tmp_path, "4x", overwrite=True)
    xr.testing.assert_equal(ace.open_results(tmp_path)["rerouted"].counterfactual, expected)
    with Ledger(tmp_path).locked(), pytest.raises(ReRouteError, match="is writing to"):
        ask(tmp_path, "4x", overwrite=True)
    effect = ask(tmp_path, "4x", overwrite=True).effect["ULWRFtoa"][0, 1]
    assert (effect < 1.5 * doubled.effect["ULWRFtoa"][0, 1]).all()
    xr.testing.assert_equal(doubled.counterfactual, expected)


def test_a_finished_part_is_not_kept_under_other_forcing(models, data, tmp_path, monkeypatch):
    monkeypatch.setattr(Analysis, "write", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ace.what_if(models["era5"], data, tmp_path, **ASKED)
    with pytest.raises(ReRouteError, match="differs in its forcing"):
        ace.what_if(models["era5"], data.assign(HGTsfc=2 * data["HGTsfc"]), tmp_path, **ASKED)
