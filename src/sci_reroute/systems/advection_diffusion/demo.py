"""`reroute demo`: fine-tune a shipped FNO with and without ReRoute, and compare both with the exact solution.

`python -m sci_reroute.systems.advection_diffusion.demo` rebuilds the shipped FNO.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import xarray as xr

from sci_reroute.api.what_if import what_if
from sci_reroute.core.emulator import Emulator
from sci_reroute.engine.saving import load, save
from sci_reroute.report import transport
from sci_reroute.systems.advection_diffusion import PRETRAINED, protocol
from sci_reroute.systems.advection_diffusion.arms import PRETRAINING_UPDATES, Backbone, Training
from sci_reroute.systems.advection_diffusion.scoring import Queries, factual_rmse, last_fields

UPDATES = 1000
QUESTIONS = [protocol.SHOWCASE, {"c": 1.5, "D": 0.004}, {"c": 1.0, "D": 0.02}, {"c": 1.0, "D": 0.002}]


@dataclass
class Outcome:
    errors: (
        pd.DataFrame
    )  # RMSE after 100 steps: a row for each question and the factual runs, a column for each model.
    reduction: float  # Over the questions.
    files: list[Path]


def run_demo(folder: Path, say: Callable[[str], None]) -> Outcome:
    folder.mkdir(parents=True, exist_ok=True)
    training, test = _training(), protocol.factual_data("test")
    pretrained = load(PRETRAINED)
    say(f"Fine-tuning the baseline for {UPDATES} updates on the factual runs...")
    models = {"Baseline": training.adapt(pretrained, "baseline", UPDATES)}
    say("Fine-tuning ReRoute on the same batches, with c and D pinned and their pathway added...")
    models["ReRoute"] = training.adapt(pretrained, "joint", UPDATES, calibrate=True)

    say("Asking what-ifs on 8 unseen starting states...")
    errors = pd.DataFrame(dtype=float)
    for title, model in models.items():
        queries = Queries(model, test)
        for do in QUESTIONS:
            question = f"what if c = {do['c']:g}, D = {do['D']:g}"
            errors.loc[question, title] = queries.errors(do["c"], [do["D"]])["error"][0, -1]
    reduction = 1 - errors["ReRoute"].mean() / errors["Baseline"].mean()
    errors.loc["factual runs"] = [factual_rmse(model, test)[-1] for model in models.values()]

    picture = folder / "demo.png"
    fields = last_fields(models, test, **protocol.SHOWCASE)
    transport.fields_and_errors(
        fields, protocol.SHOWCASE, protocol.STEPS, protocol.factual_controls()
    ).savefig(picture)
    return Outcome(errors, float(reduction), [picture, _report(models, test, folder / "report.html")])


def _report(models: dict[str, Emulator], test: xr.Dataset, path: Path) -> Path:
    """The first question, put to a test run in the middle of the training range."""
    run = test.isel(trajectory=[test.sizes["trajectory"] // 2])
    baseline, answer = (what_if(model, run, protocol.SHOWCASE) for model in models.values())
    truth = protocol.solve(
        run["u"].values[:, 0].astype(float), protocol.SHOWCASE["c"], protocol.SHOWCASE["D"]
    )
    return answer.report(
        path, baseline=baseline, truth=truth[["u"]], title="Advection and diffusion of a tracer"
    )


def _training() -> Training:
    return Training(protocol.factual_data("train"), protocol.factual_data("validation"), Backbone())


if __name__ == "__main__":
    save(_training().pretrain(PRETRAINING_UPDATES), PRETRAINED)
