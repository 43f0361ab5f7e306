import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs.commands import JOB, invoke, reroute, write_job

from sci_reroute import ReRouteError
from sci_reroute.jobs.document import read_document
from sci_reroute.jobs.origin import read_job

START = "data: runs.csv\nemulator: {inputs: [x, b], outputs: x}\n"


def test_scalars_mean_what_a_scientist_means(tmp_path):
    (tmp_path / "job.yaml").write_text("a: [NO, on, y, 1e-3, 1:30:10, 010, '5', 2024-01-01, true, -2]\nb:\n")
    document, lines = read_document(tmp_path / "job.yaml")
    assert document == {
        "a": ["NO", "on", "y", 0.001, "1:30:10", "010", "5", "2024-01-01", True, -2],
        "b": None,
    }
    assert lines["b",] == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "clean.yaml").write_text(START)
    (tmp_path / "job.yaml").write_text(f"# 25 °C\n{START}", encoding, newline="\r\n")
    assert read_job(tmp_path / "job.yaml")[0] == read_job(tmp_path / "clean.yaml")[0]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected fields of the form"),
        ("data: runs.csv", "emulator: this field is required"),
        (
            START + "training:\n  horizn: 3",
            r"line 4: training\.horizn: no such field. Did you mean 'horizon'",
        ),
        (
            START + "training: {horizon: 0}",
            r"training\.horizon: expected greater than or equal to 1, found 0",
        ),
        (START + "training: {updates: true}", r"training\.updates: expected a number"),
        (START + "training: {lr: '0,01'}", r"training\.lr: expected a valid number"),
        (START + "queries: {../up: {set: {b: 1}}}", r"queries\.\.\./up: expected a name"),
        (START + "queries: {q: {steps: 3}}", r"queries\.q: expected set or scenario"),
        (START + "queries: {q: {set: {b: 1}}, Q: {set: {b: 2}}}", "more than letter case"),
        (START + "pathway: {function: os.system}", r"pathway\.function: expected file\.py:function"),
        (START + "version: 2", "version: expected 1, found 2"),
        (START + "data: other.csv", "line 3: data is given twice, first on line 1"),
        (START + "training:\n\thorizon: 3", "line 4: .* not tabs"),
        ("data: x\nemulator: {inputs: [x, [b]]}", r"emulator\.inputs\[1\]: expected a valid string"),
        ("data: !!python/object/apply:os.getcwd []", "found the tag"),
        ("data: " + "[" * 100_000, "16 levels"),
        ("data: &self [*self]", "16 levels"),
        (LAUGHS, "50,000 values"),
        ("#" * 300_000, "250,000 bytes"),
    ],
    ids=lambda value: value[-24:],
)
def test_errors_give_the_line_and_the_field(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(ReRouteError, match=message):
        read_job(tmp_path / "job.yaml")


PIECES = [
    *"[]{}:,-?&*!|>'\"#%\n\t 1a",
    ": ",
    "\n  ",
    "\\U",
    "99999999",
    "training",
    "queries",
    "pathway",
    "set",
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_text_is_read_or_refused(tmp_path, text):
    (tmp_path / "job.yaml").write_text(START + text)
    try:
        assert read_job(tmp_path / "job.yaml")[0].data.path == ["runs.csv"]
    except ReRouteError as error:
        assert "job.yaml" in str(error)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"data": "absent.csv"}, "line 1: data: .*no such file"),
        ({"emulator": JOB["emulator"] | {"inputs": ["x", "c"]}}, "emulator: .*needs the variable 'c'"),
        ({"emulator": JOB["emulator"] | {"options": {"depth": 2}}}, "emulator: .*depth"),
        ({"reference": {"x": 1}}, r"reference\.x: Expected one of the emulator's drivers"),
        ({"reference": {"b": "3 s"}}, r"reference\.b: .*converts to the data's 'm'"),
        ({"reference": {}}, "reference: Expected"),
        ({"pathway": {"formula": {"x": "2 (b - b_ref)"}}}, r"pathway\.formula\.x: .*character 3"),
        ({"pathway": JOB["pathway"] | {"where": {"k": None}}}, r"pathway\.where\.k: Expected a number"),
        ({"pathway": {"formula": {"x": "c * (b - b_ref)"}}}, "pathway: The formula uses 'c'"),
        ({"pathway": {"linear": {"b": {"z": 2}}}}, "pathway: The pathway changes 'z'"),
        ({"pathway": {"log_ratio": {"b": {"x": 2}}}}, "pathway: .*above zero"),
        ({"pathway": None}, "pathway: this field is required"),
        ({"training": {"horizon": 50}}, "training: Windows of 50 steps"),
        ({"queries": {"q": {"set": {"b": "0:1:2000000"}}}}, r"queries\.q\.set\.b: .*1,000,000 points"),
        ({"queries": {"q": {"set": {"b": "0:1:10000"}, "steps": 10**6}}}, "10,000,000,000 steps"),
        ({"queries": {"q": {"set": {"b": "0:1:1000"}, "steps": 1000}}}, "rows of CSV"),
        ({"queries": {"q": {"set": {"b": 1}, "start": 99}}}, r"queries\.q: Expected start"),
        ({"queries": {"q": {"set": {"b": 1}, "trajectories": 99}}}, r"queries\.q\.trajectories: .*'99'"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_mistakes_stop_a_run_before_it_writes_anything(tmp_path, sections, message):
    with pytest.raises(ReRouteError, match=message):
        reroute("run", write_job(tmp_path, **sections))
    assert not (tmp_path / "job-run").exists()


def test_check_judges_queries_against_the_training_data(tmp_path):
    (tmp_path / "starts.csv").write_text("trajectory,x,a,b\n0,1,5,4\n1,1,5,6\n")
    queries = {
        "inside": {"set": {"b": "55 cm"}},
        "outside": {"set": {"b": 5}, "data": "starts.csv", "steps": 3},
    }
    job = write_job(tmp_path, queries=queries, reference={"b": "auto"})
    result = reroute("check", job)
    supports = {name: query["assessment"]["support"] for name, query in result["queries"].items()}
    assert supports == {"inside": "interpolated", "outside": "extrapolated"}
    assert result["ready"] and not (tmp_path / "job-run").exists()


def test_init_writes_a_job_that_checks_and_is_never_replaced(tmp_path):
    write_job(tmp_path)
    (tmp_path / "logged.csv").write_text((tmp_path / "runs.csv").read_text().replace("time", "hour"))
    job = tmp_path / "jobs" / "first.yaml"
    result = reroute("init", tmp_path / "logged.csv", "--out", job, "--read", "time=hour", "--driver", "b")
    assert (result["inputs"], result["outputs"]) == (["x", "a", "b"], ["x"])
    assert "needs a pathway" in invoke("check", job).stdout
    with pytest.raises(ReRouteError, match="already exists"):
        reroute("init", tmp_path / "runs.csv", "--out", job)

    before, _, rest = job.read_text().partition("# pathway:")
    pathway, _, after = rest.partition("\n\n")
    job.write_text(f"{before}pathway:{pathway.replace('# ', '')} 2\n\n{after}")
    assert reroute("check", job)["ready"]


def test_names_from_the_data_stay_names_in_the_job_file(tmp_path):
    names = ["true", "a: {b}, #c", "x\nout: elsewhere", "é\u2028"]
    values = np.random.default_rng(0).normal(size=(len(names), 9))
    xr.Dataset(
        {name: ("trajectory", row) for name, row in zip(names, values, strict=True)}
    ).to_pandas().to_parquet(tmp_path / "odd.parquet")
    result = reroute("init", tmp_path / "odd.parquet", "--out", tmp_path / "job.yaml")
    job, _ = read_job(tmp_path / "job.yaml")
    assert job.emulator.inputs == result["inputs"] and len(job.emulator.inputs) == 3 and job.out is None


def test_the_commands_import_nothing_slow():
    code = "import sys, sci_reroute.cli.jobs; print({'torch', 'xarray', 'pandas', 'pydantic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
