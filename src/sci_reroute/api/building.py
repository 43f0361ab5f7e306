"""An emulator for users who have only data."""

from collections.abc import Sequence
from typing import Any

import torch
import xarray as xr

from sci_reroute.core.bounds import Bounds
from sci_reroute.core.emulator import Emulator
from sci_reroute.data.survey import survey
from sci_reroute.data.trajectories import Trajectories
from sci_reroute.engine.networks import build_network, is_wide
from sci_reroute.errors import ReRouteError, require_count

DEFAULT_MODES = 16
# Beyond these a polynomial has too few terms for its inputs, or a network has enough data to do better.
MOST_INPUTS, MOST_OUTPUTS = 12, 6
MOST_ROWS, MOST_ROWS_IF_WIDE = 6000, 2000


def new_emulator(
    data: xr.Dataset,
    inputs: Sequence[str],
    outputs: Sequence[str],
    network: str | None = None,
    *,
    history: int = 1,
    next_step: Sequence[str] = (),
    bounds: Bounds | None = None,
    seed: int = 0,
    **options: Any,
) -> Emulator:
    """An untrained built-in network, normalised for `data`, that predicts each state's change.

    Train it with `finetune`. It saves and loads without any of your code.

    Args:
        network: "polynomial", "mlp" (options `width`, `layers`), or "fno" (also `modes`, `channel_mlp`,
            `positional`). By default the FNO where the data are on a grid, the polynomial for small data
            unless options are given, and otherwise the MLP.

    Examples:
        >>> import sci_reroute as rr
        >>> from sci_reroute.systems import room
        >>> emulator = rr.new_emulator(room.days(), inputs=["T", "outdoor", "heater"], outputs=["T"])
        >>> emulator.state, emulator.drivers
        (('T',), ('outdoor', 'heater'))
    """
    require_count(seed, "seed", least=0)
    require_count(history, "history")
    inputs, outputs = ([names] if isinstance(names, str) else list(names) for names in (inputs, outputs))
    trajectories = Trajectories(data, [*outputs, *inputs])
    gridded = trajectories.space and all(trajectories.gridded())
    small = not options and _suits_a_polynomial(trajectories, history * len(inputs), len(outputs))
    network = network or ("fno" if gridded else "polynomial" if small else "mlp")
    if network == "fno":
        if not trajectories.space:
            raise ReRouteError(f"An FNO needs space dimensions, found only {list(data.dims)}.")
        options.setdefault("modes", [min(DEFAULT_MODES, size) for size in trajectories.grid])
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        net = build_network(
            {**options, "kind": network, "inputs": history * len(inputs), "outputs": len(outputs)}
        )
    found = {name: survey(trajectories, name) for name in trajectories.arrays}
    return Emulator.from_channels(
        net,
        inputs,
        outputs,
        mean={name: each.mean for name, each in found.items()},
        std={name: each.std for name, each in found.items()},
        residual=True,
        change_std={name: each.change or each.std for name, each in found.items()},
        history=history,
        next_step=next_step,
        bounds=bounds,
    )


def _suits_a_polynomial(data: Trajectories, inputs: int, outputs: int) -> bool:
    few = inputs <= MOST_INPUTS and outputs <= MOST_OUTPUTS and not data.space
    return few and data.count * data.length <= (MOST_ROWS_IF_WIDE if is_wide(inputs, outputs) else MOST_ROWS)
