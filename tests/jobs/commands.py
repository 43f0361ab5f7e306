"""Runs the commands in this process, on a small system whose answers are known."""

import json

import pandas as pd
import yaml
from toys import relaxation_data
from typer.testing import CliRunner

from sci_reroute.cli.app import app

JOB = {
    "data": "runs.csv",
    "emulator": {"inputs": ["x", "a", "b"], "outputs": ["x"], "options": {"width": 8, "layers": 1}},
    "reference": {"b": 0.5},
    "pathway": {"formula": {"x": "k * (b - b_ref)"}, "where": {"k": 2}},
    "training": {"updates": 4, "batch_size": 32},
}


def invoke(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def reroute(*arguments, statuses=(0,)):
    """A command's result as JSON."""
    result = invoke(*arguments, "--json")
    assert result.exit_code in statuses, result.output
    return json.loads(result.stdout)


def write_job(folder, **sections):
    """The job above with some sections replaced, and its data unless they are there."""
    if not (folder / "runs.csv").exists():
        table = relaxation_data().drop_vars("y").to_dataframe().reset_index()
        table.rename(columns={"x": "x [K]", "b": "b [m]", "time": "time [h]"}).to_csv(
            folder / "runs.csv", index=False
        )
    (folder / "job.yaml").write_text(yaml.safe_dump(JOB | sections, sort_keys=False))
    return folder / "job.yaml"


def table_of(result):
    """The CSV of a result's one query."""
    (query,) = result["queries"].values()
    return pd.read_csv(next(file for file in query["files"] if file.endswith(".csv")))
