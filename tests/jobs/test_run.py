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


def test_a_querys_data_without_units_are_in_those_of_the_training_data(tmp_path, blank_reports):
    (tmp_path / "starts.csv").write_text("time,x,a,b\n0,0,0,0\n0.5,0,0,0\n1,0,0,0\n1.5,0,0,0\n")
    (tmp_path / "plan.csv").write_text("time [min],b [cm]\n0,0\n30,100\n60,0\n")
    queries = {"pulse": {"scenario": "plan.csv", "data": "starts.csv"}}
    ran = reroute("run", write_job(tmp_path, queries=queries, training={"updates": 1, "calibrate": False}))
    asked = ["what-if", tmp_path / "job-run", "--data", tmp_path / "starts.csv"]
    for result in (ran, reroute(*asked, "--scenario", tmp_path / "plan.csv")):
        np.testing.assert_allclose(
            table_of(result).filter(like="x_effect").values[:3, 0], [0, 0, 2], atol=1e-5
        )
    result = reroute(*asked, "--set", "b=50cm")
    assert table_of(result).filter(like="x_effect").values[1, 0] == pytest.approx(1, abs=1e-5)


def test_the_mean_effect_averages_each_run_over_its_own_steps(run, tmp_path):
    table = relaxation_data(2).drop_vars("y").to_dataframe().reset_index()
    table["b"] = 0.5 + 1e-6 * table["time"]
    table.query("trajectory == 0 or time <= 2").to_csv(tmp_path / "ragged.csv", index=False)
    effects = 2 * 0.1 * (1 - 0.9 ** np.arange(1, 21)) / 0.1
    found = []
    for mean in ([], ["--mean", "all"], ["--mean", 3], ["--mean", 3, "--format", "netcdf"]):
        result = reroute("what-if", run, "--set", "b=0.6", "--data", tmp_path / "ragged.csv", *mean)
        (query,) = result["queries"].values()
        found.append(query["mean_effect"]["x"])
    assert found == pytest.approx([found[0]] * 4)
    assert found[0] == pytest.approx(
        (effects.mean() + effects[:4].mean()) / 2, abs=0.05
    )  # By step it is 1.08.


@pytest.mark.parametrize(
    ("header", "rows", "pulses"),
    [
        ("recorded_time,b", [f"{t / 2},{int(t == 3)}" for t in range(8)], [4, 2]),
        ("time_since_start,b", [f"{t / 2},{int(t == 3)}" for t in range(8)], [4, 4]),
        (
            "trajectory,time,b",
            [f"{r},{t / 2},{int(t == 3)}" for r in (0, 1) for t in range(2 * r, 8)],
            [4, 2],
        ),
        ("time,b", [f"{t / 2},0" for t in range(8)], None),
        ("trajectory,time,b", [f"{r},{t / 2},0" for r in (0, 1) for t in range(8)], None),
    ],
)
def test_a_scenario_says_which_clock_it_means_where_runs_start_apart(run, tmp_path, header, rows, pulses):
    starts = [f"{r},{r + t / 2},0,0,0" for r in (0, 1) for t in range(5)]
    (tmp_path / "starts.csv").write_text("\n".join(["trajectory,time [h],x,a,b", *starts]))
    (tmp_path / "plan.csv").write_text("\n".join([header, *rows]))
    asked = ["what-if", run, "--data", tmp_path / "starts.csv", "--scenario", tmp_path / "plan.csv"]
    if pulses is None:
        with pytest.raises(rr.ReRouteError, match="'recorded_time' or 'time_since_start'"):
            reroute(*asked)
    else:
        assert table_of(reroute(*asked))["x_effect [K]"].values.reshape(2, 5).argmax(1).tolist() == pulses


def test_a_list_in_where_that_fits_no_grid_is_named(tmp_path):
    pathway = {"formula": {"x": "k * (b - b_ref)"}, "where": {"k": [0.01, 0.03]}}
    with pytest.raises(rr.ReRouteError, match=r"line \d+: pathway.*'k' in `where`.*between"):
        reroute("check", write_job(tmp_path, pathway=pathway))


def test_a_stopped_run_of_the_first_format_goes_on(tmp_path, blank_reports):
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "runs-v1.tar.xz", tmp_path)
    log = invoke("run", tmp_path / "stopped" / "job.yaml").stderr
    assert "pretrained: up to date" in log and "update 3 of" in log and "update 2 of" not in log


def test_running_a_job_of_the_first_format_again_drops_its_rows(tmp_path, blank_reports):
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "runs-v1.tar.xz", tmp_path)
    run = tmp_path / "done" / "job-run"
    assert all('"points"' in path.read_text() for path in run.rglob("manifest.json"))
    assert not redone(reroute("run", tmp_path / "done" / "job.yaml")) and not (run / "data.nc").exists()
    assert ['"points"' in path.read_text() for path in run.rglob("manifest.json")] == [False, False]
    assert len(table_of(reroute("what-if", run, "--set", "b=1", "--steps", 1))) == 24


def test_the_version_is_the_packages():
    assert (
        invoke("--version").stdout == f"reroute {version('sci-reroute')}\n" == f"reroute {rr.__version__}\n"
    )
