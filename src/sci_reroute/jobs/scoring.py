"""`reroute score`: a finished run's models, and a linear reference, on runs that were held out."""

import math
from pathlib import Path
from typing import Any

from sci_reroute.api.scoring import ridge, scaled_errors
from sci_reroute.data.trajectories import TIME
from sci_reroute.errors import ReRouteError
from sci_reroute.jobs.finished import load_data, load_models, read_setup
from sci_reroute.jobs.folder import RunFolder
from sci_reroute.jobs.origin import Origin
from sci_reroute.jobs.schema import Source
from sci_reroute.jobs.study import open_source
from sci_reroute.trust.findings import errors_as_json


def score_run(run: Path, truth: Source, trust_code: bool = False) -> dict[str, Any]:
    """Each model's `error`, the mean of `scaled_errors` over its `outputs`. It is None if the model blew up.

    `truth` is read as the run's data were, but for the options that it gives.
    """
    folder = RunFolder(run)
    setup = read_setup(folder)
    rerouted, baseline = load_models(folder, setup, trust_code)
    training = load_data(folder, setup)
    with Origin(title="--truth").at():
        held_out = open_source(Source(**setup.data.options() | truth.given()), Origin())
        models = {"rerouted": rerouted} | ({"baseline": baseline} if baseline is not None else {})
        errors = {name: scaled_errors(model, held_out, training) for name, model in models.items()}
        if not errors["rerouted"]:
            raise ReRouteError(f"Expected measurements of {list(rerouted.outputs)} to score, found none.")
    notes = []
    try:
        # It starts where the others do, once they have read their history.
        later = held_out.isel({TIME: slice(rerouted.origin, None)}, missing_dims="ignore")
        errors["ridge"] = scaled_errors(ridge(rerouted, training), later, training)
    except ReRouteError as error:
        notes.append(f"There is no linear reference. {error}")
    means = errors_as_json({name: math.fsum(each.values()) / len(each) for name, each in errors.items()})
    return {
        "run": str(run),
        "sizes": {str(dim): size for dim, size in held_out.sizes.items()},
        "models": {
            name: {"error": means[name], "outputs": errors_as_json(each)} for name, each in errors.items()
        },
        "notes": notes,
    }
