"""Ask the same query of pathways that are too weak and too strong."""

import copy
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from sci_reroute.api.finetune import finetune
from sci_reroute.api.what_if import what_if
from sci_reroute.core.emulator import Emulator, require_emulator
from sci_reroute.data.intervention import Intervention
from sci_reroute.data.layout import trajectories_for
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.trust.record import record_of
from sci_reroute.trust.sensitivity import ERROR, Sensitivity

REFIT_UPDATES = 300


def sensitivity(
    model: Emulator,
    data: xr.Dataset,
    do: Mapping[str, Any],
    steps: int | None = None,
    *,
    error: float = 0.3,
    points: int = 2,
    training: xr.Dataset | None = None,
    refit: bool | Mapping[str, Any] = True,
    **query: Any,
) -> Sensitivity:
    """The effect of a query when the pathway is scaled by up to `error` either way.

    Had the pathway been wrong in training, the backbone would have made up for it wherever it could, and so
    answered differently. Each scaled pathway therefore gets its own short fine-tune, on a copy of the model.

    Args:
        points: how many errors to try on each side of zero.
        training: the factual data to refit on. By default `data`, if it has the size of the training data.
        refit: keywords for those calls of `finetune`, or False to leave the backbone as it is.
        query: other keywords of `what_if`.

    Examples:
        >>> import sci_reroute as rr
        >>> from sci_reroute.systems import room
        >>> found = rr.sensitivity(room.model(), room.days(), {"heater": lambda kW: kW + 1}, error=0.3, points=1)
        >>> print(found.band["T"].sel(time=24).mean("trajectory").values.round())
        [3. 6.]
    """
    require_emulator(model)
    if not model.rerouted:
        raise ReRouteError(
            f"Expected a ReRouted model, whose pathway can be scaled, found {type(model).__name__}."
        )
    if not isinstance(error, Real) or not 0 < error < math.inf:
        raise ReRouteError(f"Expected error to be a positive share, such as 0.3, found {error!r}.")
    require_count(points, "points", most=50)
    trajectories = trajectories_for(model, data)
    asked = Intervention(do, model, trajectories)
    if not asked.values or "out" in query:
        raise ReRouteError(
            f"Expected a query whose effects stay in memory, found do={do!r:.80} and {list(query)}."
        )
    refitted = refit is not False and any(parameter.requires_grad for parameter in model.parameters())
    if refitted and training is None and (known := record_of(model)):
        trained = known["summary"]["trajectories"], known["summary"]["times"]
        if trained != (found := (trajectories.count, trajectories.length)):
            raise ReRouteError(
                f"Expected the training data to refit on, with {trained[0]} trajectories of {trained[1]} times, "
                f"found {found[0]} of {found[1]}. Pass them as training=, or pass refit=False."
            )
    recipe = {"updates": REFIT_UPDATES, "progress": query.get("progress", True)}
    recipe |= dict(refit) if isinstance(refit, Mapping) else {}

    def effect_with(error: float) -> xr.Dataset:
        scaled = copy.deepcopy(model)
        scaled.gains.update({name: gain * (1 + error) for name, gain in model.gains.items()})
        if correction := model.posterior.correction:
            scaled.posterior.correction = correction.scaled(1 + error)
        if refitted:
            finetune(
                scaled, data if training is None else training, **recipe | {"calibrate": False, "hold": False}
            )
        return what_if(scaled, data, do, steps, **query).effect

    errors = np.linspace(-error, error, 2 * points + 1).round(12)
    effects = xr.concat([effect_with(each) for each in errors.tolist()], xr.DataArray(errors, dims=ERROR))
    if refitted:  # More training moves the effect too, and that is not the pathway's doing.
        own = what_if(model, data, do, steps, **query).effect
        effects = effects.copy(data=effects - effects.isel({ERROR: points}, drop=True) + own)
    return Sensitivity(effects, tuple(asked.sweep), refitted, set(asked.values) <= set(model.rerouted))
