"""What `what_if` returns."""

from functools import cached_property
from os import PathLike
from pathlib import Path

import xarray as xr

from sci_reroute.engine.labelling import COUNTERFACTUAL, FACTUAL
from sci_reroute.engine.stores import open_results


class Answer:
    """Datasets over (*sweep, member, trajectory, time, *space), the first two only when asked for.

    Attributes:
        factual: the rollout under the data's own drivers. A sweep shares one, so this is a view of it.
        counterfactual: the rollout under the intervention, on the same noise.
    """

    def __init__(self, arms: dict[str, xr.Dataset]) -> None:
        factual = arms[FACTUAL]
        self.counterfactual = arms.get(COUNTERFACTUAL, factual)
        first = next(iter(self.counterfactual.data_vars.values()))
        sweep = {dim: self.counterfactual[dim] for dim in first.dims if dim not in factual.dims}
        repeated = factual.expand_dims({dim: len(labels) for dim, labels in sweep.items()})
        self.factual = repeated.assign_coords(sweep) if sweep else factual

    @cached_property
    def effect(self) -> xr.Dataset:
        """Counterfactual minus factual."""
        effect = self.counterfactual - self.factual
        for name, values in self.counterfactual.data_vars.items():
            effect[name].attrs = {key: value for key, value in values.attrs.items() if key != "standard_name"}
            effect[name].attrs["long_name"] = f"effect on {values.attrs.get('long_name', name)}"
        return effect

    def __repr__(self) -> str:
        sizes = ", ".join(f"{dim}: {size}" for dim, size in self.counterfactual.sizes.items())
        return f"Answer({list(self.counterfactual.data_vars)} over {sizes})"


def open_answer(path: str | PathLike[str]) -> Answer:
    """Open what `what_if(..., out=path)` wrote, lazily. A run that stopped early opens as far as it got."""
    arms, _ = open_results(Path(path))
    return Answer(arms)
