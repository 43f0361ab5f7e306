"""What `what_if` returns."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr

from sci_reroute.api.interval import MOST_BYTES, Interval
from sci_reroute.data.drafts import write_atomically
from sci_reroute.data.intervention import MEMBER
from sci_reroute.engine.labelling import COUNTERFACTUAL, FACTUAL
from sci_reroute.engine.results import open_results
from sci_reroute.errors import ReRouteError
from sci_reroute.trust.assessment import Assessment
from sci_reroute.trust.sensitivity import Sensitivity


class Answer:
    """Datasets over (*sweep, member, trajectory, time, *space), the first two only when asked for.

    Attributes:
        factual: the rollout under the data's own drivers. A sweep shares one, so this is a view of it.
        counterfactual: the rollout under the intervention, on the same noise.
        measurements: the outputs in the data that were asked about, for the report. No file keeps them.

    Examples:
        >>> import sci_reroute as rr
        >>> from sci_reroute.systems import room
        >>> answer = rr.what_if(room.model(), room.days(3), {"heater": lambda kW: kW + 1})
        >>> answer.effect["T"].dims, answer.interval["T"].sizes["bound"]
        (('trajectory', 'time'), 2)
        >>> answer.assessment.verdict
        'use with care'
    """

    measurements: xr.Dataset | None = None

    def __init__(
        self,
        arms: dict[str, xr.Dataset],
        assessor: Callable[[], Assessment] = Assessment,
        interval: Interval | None = None,
    ) -> None:
        self._assessor, self._interval = assessor, interval
        factual = arms[FACTUAL]
        self.counterfactual = _in_order(arms.get(COUNTERFACTUAL, factual))
        first = next(iter(self.counterfactual.data_vars.values()))
        sweep = {dim: self.counterfactual[dim] for dim in first.dims if dim not in factual.dims}
        repeated = factual.expand_dims({dim: len(labels) for dim, labels in sweep.items()})
        self.factual = _in_order(repeated.assign_coords(sweep))

    @cached_property
    def effect(self) -> xr.Dataset:
        """Counterfactual minus factual."""
        effect = _in_order(self.counterfactual - self.factual)
        for name, values in self.counterfactual.data_vars.items():
            effect[name].attrs = {key: value for key, value in values.attrs.items() if key != "standard_name"}
            effect[name].attrs["long_name"] = f"effect on {values.attrs.get('long_name', name)}"
        return effect

    @cached_property
    def interval(self) -> xr.Dataset | None:
        """The 90% interval of the effect, over `bound`. It runs more members when it is first asked for.

        It is None for a network with no pathway, for an answer that `open_answer` read from a file, and for one
        of over 256 MiB, which `mean=`, `every=` or `variables=` would bring down.
        """
        return self.interval_of(lambda effect: effect)

    def interval_of(self, reduce: Callable[[xr.Dataset], xr.Dataset]) -> xr.Dataset | None:
        """The 90% interval of a function of the effect, such as `lambda effect: effect.mean("trajectory")`.

        Examples:
            >>> import sci_reroute as rr
            >>> from sci_reroute.systems import room
            >>> answer = rr.what_if(room.model(), room.days(3), {"heater": lambda kW: kW + 1})
            >>> low, high = answer.interval_of(lambda effect: effect.mean())["T"].values
            >>> print(0 < low < answer.effect["T"].mean().item() < high)
            True
        """
        if self._interval is None or self.counterfactual.nbytes > MOST_BYTES:
            return None
        return self._interval(self.effect, reduce)

    @cached_property
    def assessment(self) -> Assessment:
        """How far to trust this answer. Print it."""
        assessment, self._assessor = self._assessor(), Assessment  # The model and data can then be freed.
        return assessment

    @cached_property
    def spread(self) -> xr.Dataset:
        """The standard deviation of the effect over the members of an ensemble."""
        if self.effect.sizes.get(MEMBER, 1) < 2:
            raise ReRouteError("Expected an ensemble, found one member. Ask what_if for members=2 or more.")
        return self.effect.std(MEMBER, ddof=1, keep_attrs=True)

    def report(
        self,
        path: str | PathLike[str],
        *,
        baseline: "Answer | None" = None,
        truth: xr.Dataset | None = None,
        sensitivity: Sensitivity | None = None,
        title: str | None = None,
        variables: Sequence[str] | None = None,
        figures: Mapping[str, Any] | None = None,
        provenance: Mapping[str, Any] | None = None,
        measurements: xr.Dataset | bool = True,
        tables: Mapping[str, Any] | None = None,
    ) -> Path:
        """Write one self-contained HTML page: the verdict, the answer, the evidence and what produced it.

        Args:
            baseline: another model's answer to the same query, to draw beside this one.
            truth: the true counterfactual, where a simulator can give it.
            variables: those to draw. By default, the first six.
            figures: more figures by caption, each a matplotlib Figure or the path of a PNG file.
            provenance: more facts by label.
            tables: DataFrames by heading, to show under the verdict.
            measurements: to plot beside the factual run. By default, those in the data that were asked about.

        Examples:
            >>> import sci_reroute as rr
            >>> from sci_reroute.systems import room
            >>> answer = rr.what_if(room.model(), room.days(3), {"heater": lambda kW: kW + 1})
            >>> print(answer.report("warmer.html", title="One more kilowatt"))
            warmer.html
        """
        from sci_reroute.report.page import render_page  # matplotlib takes a second to import.

        path = Path(path)
        if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
            raise ReRouteError(
                f"Expected the report's path to be a file that ends in .html, found {str(path)!r}."
            )
        if baseline is not None and not isinstance(baseline, Answer):
            raise ReRouteError(
                f"Expected baseline to be an answer from what_if, found {type(baseline).__name__}."
            )
        if not isinstance(measurements, xr.Dataset | bool):
            raise ReRouteError(
                f"Expected measurements to be a Dataset, True or False, found {measurements!r:.80}."
            )
        measured = (
            self.measurements if measurements is True else None if measurements is False else measurements
        )
        page = render_page(
            self, baseline, truth, sensitivity, title, variables, figures, provenance, measured, tables
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, page.encode())
        return path

    def _repr_html_(self) -> str:
        from sci_reroute.report.page import render_inline

        return render_inline(self, self.measurements)

    def __getstate__(self) -> dict[str, Any]:
        """A copy for another process holds the finished assessment, and so needs none of the user's code."""
        finished = {"assessment": self.assessment, "interval": self.interval}
        return finished | self.__dict__ | {"measurements": None, "_interval": None}

    def __repr__(self) -> str:
        sizes = ", ".join(f"{dim}: {size}" for dim, size in self.counterfactual.sizes.items())
        return f"Answer({list(self.counterfactual.data_vars)} over {sizes})"


def _in_order(results: xr.Dataset) -> xr.Dataset:
    """A Dataset lists its dimensions as it met them, so the variables go in before the coordinates."""
    ordered = xr.Dataset({name: results.variables[name] for name in results.data_vars}, attrs=results.attrs)
    return ordered.assign_coords(results.coords)


def open_answer(path: str | PathLike[str]) -> Answer:
    """Open what `what_if(..., out=path)` wrote, lazily. A run that stopped early opens as far as it got.

    Examples:
        >>> import sci_reroute as rr
        >>> from sci_reroute.systems import room
        >>> answer = rr.what_if(room.model(), room.days(3), {"heater": "2 kW"}, out="steady.nc")
        >>> rr.open_answer("steady.nc").effect["T"].shape
        (3, 25)
    """
    return stored_answer(*open_results(Path(path)))


def stored_answer(
    arms: dict[str, xr.Dataset], status: Mapping[str, Any], interval: Interval | None = None
) -> Answer:
    if "assessment" not in status:
        return Answer(arms)
    return Answer(arms, partial(Assessment.from_dict, status["assessment"]), interval)
