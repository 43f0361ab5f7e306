"""`rr.ace.finetune`: `rr.finetune` with the settings of a real fine-tune of ACE."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import pandas as pd

from sci_reroute.ace.plugin import step_of
from sci_reroute.ace.reading import Data
from sci_reroute.ace.recipe import settings_for
from sci_reroute.api import finetune as general
from sci_reroute.core.emulator import Emulator


def finetune(
    model: Emulator,
    data: Data | Sequence[Data],
    out: str | PathLike[str],
    *,
    horizon: int | None = None,
    updates: int = 10_000,
    **options: Any,
) -> pd.DataFrame:
    """Train an ACE model in place, rerouted or not, into `out/model.tar`. The same call resumes.

    A checkpoint that ReRoute trained goes on with the settings that it was trained with. For any other, the
    horizon is 2 and every cell counts alike, as in Ai2's training; `cell_weights=None` weights them by area.
    The options are those of `rr.finetune` and of `sci_reroute.ace.training.train`.

    Returns:
        The "training" and "validation" losses and the "climate_error" of a free run, by update.
        `.attrs["best_update"]` is the one that was kept.

    Examples:
        Two updates only show that it runs.

        >>> import sci_reroute as rr
        >>> model = rr.ace.load("era5/")
        >>> losses = rr.ace.finetune(model, "era5/", "run/", updates=2, progress=False)
        >>> "validation" in losses, rr.ace.load("run/").outputs == model.outputs
        (True, True)
    """
    step_of(model)  # Refuses a model that fme's files cannot hold.
    runs: Any = data
    settings = settings_for(model, horizon=horizon)
    options.setdefault("cell_weights", None if settings["by_area"] else 1)
    history = general.finetune(model, runs, settings["horizon"], updates=updates, out=out, **options)
    return history.rename(columns=lambda name: name.removesuffix("_loss"))
