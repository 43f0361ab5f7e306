import json
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from jobs.commands import JOB, invoke, reroute, table_of, write_job
from toys import relax, relaxation_data

import sci_reroute as rr
from sci_reroute.engine.checkpoints import Checkpoints
from sci_reroute.jobs.folder import RunFolder

QUERY = {"queries": {"high": {"set": {"b": 0.9}, "steps": 3}}}
TOLERANCE = 0.15  # Against effects of up to 16.


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    emulator = JOB["emulator"] | {"pretraining": {"updates": 20}}
    training = {"updates": 250, "lr": 0.03, "batch_size": 32}
    queries = {"high": {"set": {"b": "90 cm"}}}
    return folder / "job-run", reroute(
        "run", write_job(folder, emulator=emulator, training=training, queries=queries, keep_data=True)
    )


@pytest.fixture
def run(trained, tmp_path, blank_reports):
    """The run as someone else would get it, without its job file or data."""
    return shutil.copytree(trained[0], tmp_path / "received")


def redone(result):
    return {
        name for group in ("models", "queries") for name, stage in result[group].items() if stage["redone"]
    }


def test_a_run_finds_the_analytic_counterfactual_where_the_baseline_cannot(trained):
    folder, result = trained
    data, table = relaxation_data(), table_of(result)
    truth = relax(data["x"][:, 0], data["a"], 0.9, 20).ravel()
    np.testing.assert_allclose(table["x_counterfactual [K]"], truth, atol=TOLERANCE)
    assert abs(table["x_baseline_counterfactual [K]"] - truth).max() > 10 * TOLERANCE
    effects = table.query("`time [h]` > 0")["x_effect [K]"]
    assert result["queries"]["high"]["mean_effect"]["x"] == pytest.approx(effects.mean(), rel=1e-4)
    assert "<html" in (folder / "answers" / "high.html").read_text()


def test_sweeps_span_every_combination(run):
    result = reroute(
        "what-if", run, "--set", "b=0:1:3", "--set", "a=0.2,0.4", "--trajectory", 5, "--steps", 1
    )
    last = table_of(result).query("`time [h]` > 0")
    expected = 0.9 * relaxation_data()["x"].values[5, 0] + last["a"] + 2 * last["b [m]"]
    assert len(last) == 6
    np.testing.assert_allclose(last["x_counterfactual [K]"], expected, atol=0.02)


def test_a_scenario_into_netcdf_elsewhere(run, tmp_path):
    (tmp_path / "plan.csv").write_text("time [min],b [cm]\n0,0\n30,100\n60,0\n")
    before = (run / "run.json").read_text()
    options = ["--scenario", tmp_path / "plan.csv", "--steps", 3, "--format", "netcdf", "--name", "pulse"]
    assert "pulse.nc" in invoke("what-if", run, *options, "--out", tmp_path / "mine").stdout
    effect = rr.open_answer(tmp_path / "mine" / "answers" / "pulse.nc").effect["x"].sel(trajectory=0)
    np.testing.assert_allclose(effect, [0, 0, 2, 1.8], atol=0.02)
    assert (run / "run.json").read_text() == before


def test_sensitivity_is_reported_when_asked_for(tmp_path, monkeypatch, blank_reports):
    monkeypatch.setattr("sci_reroute.api.sensitivity.REFIT_UPDATES", 1)
    queries = {"high": {"set": {"b": 0.9}, "steps": 2, "sensitivity": 0.25}}
    job = write_job(tmp_path, queries=queries, training={"updates": 1, "baseline": False})
    assert "25%" in " ".join(reroute("run", job)["queries"]["high"]["sensitivity"])


def test_labels_cannot_become_spreadsheet_formulas(run, tmp_path):
    (tmp_path / "starts.csv").write_text("trajectory,x,a,b\n=1+1,0,0.5,0.5\n@SUM(A1),1,0.5,0.5\n")
    result = reroute("what-if", run, "--set", "b=2*b", "--data", tmp_path / "starts.csv", "--steps", 1)
    assert set(table_of(result)["trajectory"]) == {"'=1+1", "'@SUM(A1)"}


def test_a_rerun_redoes_only_what_changed(tmp_path, blank_reports):
    def run_with(**sections):
        return reroute("run", write_job(tmp_path, **QUERY | sections))

    assert redone(run_with()) == {"pretrained", "rerouted", "baseline", "high"}
    (tmp_path / "runs.csv").touch()
    assert redone(run_with()) == set()
    (tmp_path / "job-run" / "answers" / "high.csv").unlink()
    assert redone(run_with()) == {"high"}
    queries = {"low": {"set": {"b": 0.1}, "steps": 3}}
    result = run_with(pathway={"linear": {"b": {"x": 1.9}}}, queries=queries)
    assert redone(result) == {"rerouted", "low"} and result["outdated"] == ["high"]
    assert len(list((tmp_path / "job-run" / "models" / "rerouted").iterdir())) == 2
    rows = (tmp_path / "runs.csv").read_text().splitlines(keepends=True)
    (tmp_path / "runs.csv").write_text("".join(rows[:-21]))
    assert redone(run_with()) == {"pretrained", "rerouted", "baseline", "high"}


def test_a_stopped_run_resumes_and_answers_nothing_meanwhile(tmp_path, monkeypatch):
    job = write_job(tmp_path)
    write = Checkpoints.write

    def stop(self):
        write(self)
        if isinstance(self.trainer.model, rr.ReRouted):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "write", stop)
        assert invoke("run", job).exit_code != 0
    with pytest.raises(rr.ReRouteError, match="has not finished"):
        reroute("what-if", tmp_path / "job-run", "--set", "b=1")
    log = invoke("run", job).stderr
    assert (
        "pretrained: up to date" in log and log.count("update 0 of") == 1
    )  # Only the baseline starts afresh.
    assert "\x1b" not in log and not (tmp_path / "job-run" / ".unfinished").exists()


def test_only_the_runs_own_files_are_replaced(run):
    answers = run / "answers"
    (answers / "high.csv").write_text("my edits")
    (answers / "new.csv").write_text("my own")
    for name in ("high", "new"):
        assert len(table_of(reroute("what-if", run, "--set", "b=0", "--steps", 1, "--name", name))) == 24
    kept = {path.name: path.read_text() for path in answers.glob("*.kept-*")}
    assert kept == {"high.kept-1.csv": "my edits", "new.kept-1.csv": "my own"}


def test_a_folder_of_other_files_is_refused(tmp_path):
    with pytest.raises(rr.ReRouteError, match="found other files"):
        reroute("run", write_job(tmp_path), "--out", tmp_path)
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(rr.ReRouteError, match="another program's"):
        reroute("run", tmp_path / "job.yaml", "--out", tmp_path)


def test_a_received_run_cannot_reach_outside_itself(run, tmp_path):
    outside = shutil.copy(run / "answers" / "high.csv", tmp_path / "mine.csv")
    ledger = (run / "run.json").read_text()
    (run / "run.json").write_text(ledger.replace("answers/high.csv", "../mine.csv"))
    with pytest.raises(rr.ReRouteError, match="leads elsewhere"):
        reroute("what-if", run, "--set", "b=0", "--steps", 1, "--name", "high")
    assert outside.exists()


def test_two_commands_cannot_write_to_one_run(run):
    with RunFolder(run).locked(), pytest.raises(rr.ReRouteError, match="Another reroute command"):
        reroute("what-if", run, "--set", "b=0")


def test_fields_are_read_where_they_are(tmp_path, blank_reports):
    data = relaxation_data(6, 4).drop_vars("y")
    data.assign(x=data["x"] + xr.DataArray([0, 1, 2], dims="depth")).to_netcdf(tmp_path / "fields.nc")
    emulator = JOB["emulator"] | {"network": "mlp"}
    reroute(
        "run",
        write_job(tmp_path, data="fields.nc", emulator=emulator, training={"updates": 1, "baseline": False}),
    )
    reroute("what-if", tmp_path / "job-run", "--set", "b=b+1", "--name", "more")
    effect = rr.open_answer(tmp_path / "job-run" / "answers" / "more.nc").effect["x"]
    np.testing.assert_allclose(effect.isel(time=1), np.full((6, 3), 2), atol=1e-5)
    (tmp_path / "fields.nc").unlink()
    with pytest.raises(rr.ReRouteError, match="Name them with --data"):
        reroute("what-if", tmp_path / "job-run", "--set", "b=1")


def test_a_run_of_the_first_format_still_answers(tmp_path, blank_reports):
    run = shutil.copytree(Path(__file__).parent / "fixtures" / "run-v1", tmp_path / "run")
    table = table_of(reroute("what-if", run, "--set", "b=b+1", "--steps", 1))
    np.testing.assert_allclose(table["x_effect [K]"][1::2], 2, atol=1e-5)
    ledger = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(ledger | {"version": 3}))
    with pytest.raises(rr.ReRouteError, match="newer sci-reroute"):
        reroute("what-if", run, "--set", "b=1")


def test_data_are_copied_only_on_request_and_else_checked(tmp_path, blank_reports):
    job, run = write_job(tmp_path, training={"updates": 1, "baseline": False}, **QUERY), tmp_path / "job-run"
    assert redone(reroute("run", job)) and not (run / "data.nc").exists()
    assert not redone(reroute("run", job, "--keep-data")) and (run / "data.nc").exists()
    assert not redone(reroute("run", job)) and not (run / "data.nc").exists()
    (tmp_path / "runs.csv").write_text((tmp_path / "runs.csv").read_text().replace("0.5,", "0.6,", 1))
    with pytest.raises(rr.ReRouteError, match="changed after training"):
        reroute("what-if", run, "--set", "b=1")


def test_the_version_is_the_packages():
    assert (
        invoke("--version").stdout == f"reroute {version('sci-reroute')}\n" == f"reroute {rr.__version__}\n"
    )
