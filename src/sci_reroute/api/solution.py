"""What `solve` returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from sci_reroute.api.answer import Answer
from sci_reroute.data.space import brief
from sci_reroute.data.trajectories import TRAJECTORY
from sci_reroute.engine.search import Scan
from sci_reroute.trust.outcome import Z_90
from sci_reroute.trust.wording import listed


@dataclass
class Goal:
    """What was asked for, and what the first sweep found."""

    ranges: dict[str, tuple[float, float]]
    target: xr.Dataset
    tolerance: xr.Dataset
    scan: Scan


class Solution:
    """`print` it for the result in words. Its Datasets are over `trajectory`, unless there is one setting for all.

    Attributes:
        setting: each varied driver. Where the target is out of reach, the setting that came closest.
        answer: the what-if at that setting, with its `assessment`.
        outcome: what each targeted output comes to there.
        reached: whether every target was reached, on every trajectory. `reached_by` says on which.

    Examples:
        >>> import sci_reroute as rr
        >>> from sci_reroute.systems import room
        >>> found = rr.solve(room.model(), room.days(1), vary={"heater": (0, 8)}, target={"T": "21 degC"})
        >>> found.reached, round(found.outcome["T"].item(), 1), found.verdict
        (True, 21.0, 'use with care')
    """

    def __init__(
        self, setting: xr.Dataset, answer: Answer, goal: Goal, reduce: Callable[[xr.Dataset], xr.Dataset]
    ) -> None:
        self.setting, self.answer, self._goal, self._reduce = setting, answer, goal, reduce
        self.target, self.tolerance = goal.target, goal.tolerance
        self.outcome = reduce(answer.counterfactual)
        near = abs(self.outcome - self.target) <= self.tolerance
        self.reached_by = near.to_dataarray().all("variable").drop_attrs()
        self.reached = bool(self.reached_by.all())

    @cached_property
    def interval(self) -> xr.Dataset | None:
        """The 90% interval of `outcome`, over `bound`.

        An outcome is the factual run plus the effect, so the replay's error joins the effect's doubt, in quadrature.
        """
        if (effect := self.answer.interval_of(self._reduce)) is None:
            return None
        replay, bounds = self.answer.assessment.replay, effect.copy()
        doubt = effect - self._reduce(self.answer.effect)
        for name, values in self.outcome.items():
            error = Z_90 * replay.errors.get(str(name), 0) if replay else 0
            widths = np.hypot(doubt[name].transpose("bound", ...).values, error)
            ends = values.values + np.stack([-widths[0], widths[1]])
            bounds[name] = ("bound", *values.dims), ends, values.attrs
        return bounds

    @property
    def verdict(self) -> str:
        """How far to trust the what-if at this setting: "use", "use with care" or "do not use"."""
        return self.answer.assessment.verdict

    @property
    def headline(self) -> str:
        target = self._show(self.target)
        if self.reached:
            each = ", by trajectory," if self.reached_by.ndim else ""
            return f"Setting {self._show(self.setting)}{each} reaches {target}."
        ranges = [
            f"{name} from {_span(ends, self.setting[name])}" for name, ends in self._goal.ranges.items()
        ]
        missed, where = self.reached_by.values.size - int(self.reached_by.sum()), ""
        if self.reached_by.ndim:
            labels = brief(self.reached_by[TRAJECTORY].values[~self.reached_by.values])
            where = f" on {missed:,} of {self.reached_by.size:,} trajectories, {labels}"
        setting, outcome = (
            each.where(~self.reached_by) if self.reached_by.ndim else each
            for each in (self.setting, self.outcome)
        )
        return (
            f"No setting of {listed(ranges)} was found that reaches {target}{where}. "
            f"The closest is {self._show(setting)}, which gives {self._show(outcome)}."
        )

    @property
    def notes(self) -> list[str]:
        """What else the search saw."""
        scan, notes = self._goal.scan, []
        if len(self.setting) > len(self.target) and self.reached_by.any():
            notes.append("More drivers vary than there are targets, so other settings may do as well.")
        if len(self.target) == 1:
            lower, upper = scan.edges()
            misses = scan.misses[..., 0]
            crossings = ((misses[lower] * misses[upper] < 0).sum(0)).reshape(self.reached_by.shape)
            crossings = crossings + (misses == 0).any(0).reshape(crossings.shape)
            if len(self.setting) == 1 and (crossings > 1).any():
                notes.append(
                    "Other settings in the range reach it too. This is the nearest to the factual one."
                )
            if ((crossings > 0) & ~self.reached_by.values).any():
                notes.append(
                    "The output passes the target in a jump, as a tree's or a chaotic model's does. "
                    "Give a tolerance, if the closest is near enough."
                )
        if failed := int(np.isnan(scan.misses).any((1, 2)).sum()):
            notes.append(
                f"The model blew up at {failed} of the first {len(scan.points)} settings, which were left out."
            )
        return notes

    def sentences(self) -> list[str]:
        """The result, its interval and the notes. The verdict is the answer's."""
        lines = [self.headline]
        for name, bounds in self.interval.items() if self.interval is not None else ():
            values = self.outcome[name]
            if values.ndim:
                widest = _span([float(abs(bounds - values).max())], values, digits=2)
                lines.append(f"There, the 90% interval of {name} extends up to {widest} to either side.")
            else:
                lines.append(f"There, the 90% interval of {name} is {_span(bounds.values, values)}.")
        return lines + self.notes

    def __repr__(self) -> str:
        return "\n".join([*self.sentences(), self.answer.assessment.headline])

    @staticmethod
    def _show(values: xr.Dataset) -> str:
        return listed([f"{name} = {_span([each.min(), each.max()], each)}" for name, each in values.items()])


def _span(ends: "np.typing.ArrayLike", like: xr.DataArray, digits: int = 5) -> str:
    numbers = dict.fromkeys(f"{end:.{digits}g}" for end in np.asarray(ends, float))
    return f"{' to '.join(numbers)} {like.attrs.get('units', '')}".rstrip()
