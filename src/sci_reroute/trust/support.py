"""Is the pathway's value under a query observed, interpolated or extrapolated? (Section A.4 of the paper.)"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.data.aggregates import Cells
from sci_reroute.data.forcing import Feed, Forcing
from sci_reroute.trust.findings import EXTRAPOLATED, INTERPOLATED, OBSERVED
from sci_reroute.trust.sampling import describe, evenly

TOLERANCE = 2e-7  # Relative: two roundings to float32.
SIZE_TOLERANCE = 0.02  # Of a field's range, since its sizes may come from a sample.
MOST_VALUES = 256
STEPS_SAMPLED = 32
CELLS_EVALUATED = 2**20


@dataclass
class Asked:
    """A driver's values in a query. `values` keeps a bounded number of those that the query changed."""

    low: float = math.inf
    high: float = -math.inf
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    all_observed: bool = True
    sizes: dict[str, list[float]] = field(default_factory=dict)  # Its mean and spread, if it varies in space.


def scan(forcing: Forcing, feed: Feed, levels: list[float] | None, factual: bool = False) -> Asked:
    """Read a driver's queried values, or its `factual` ones, a piece at a time."""
    asked, unchanged = Asked(), Asked()
    for first, block in _pieces(forcing, feed, factual):
        if not factual:
            block = block[max(0, forcing.start - first) :] if len(block) > 1 else block
            if block.shape[1] == 1:
                continue
        values = block[:, :1] if factual else block[:, 1:]
        finite = values.isfinite()
        if not finite.any():
            continue
        asked.low, asked.high = _widen([asked.low, asked.high], values[finite].numpy())
        if levels is None or math.prod(values.shape[3:]) > 1:
            for label, size in describe(feed.name, values, leading=3).items():
                asked.sizes[label] = _widen(asked.sizes.get(label, [math.inf, -math.inf]), size)
            asked.all_observed = False
            continue
        changed = values != block[:, :1]
        for kept, chosen in ((asked, finite & changed), (unchanged, finite & ~changed)):
            distinct = np.unique(values[chosen].double().numpy())
            kept.all_observed &= bool(_among(distinct, np.array(levels)).all())
            distinct = np.union1d(kept.values, distinct)
            kept.values = distinct[evenly(len(distinct), MOST_VALUES)]
    if not len(asked.values) and not asked.sizes:
        asked.values, asked.all_observed = unchanged.values, unchanged.all_observed
    return asked


def judge(
    name: str, asked: Asked, summary: dict[str, Any], pathway: "PathwayProbe | None"
) -> tuple[str, float | None]:
    """The verdict, and how far outside the training range the query goes, in widths of that range."""
    trained = summary["ranges"][name]
    beyond = outside([asked.low, asked.high], trained)
    for label, size in asked.sizes.items():
        if label in summary["sizes"] and not beyond:
            low, high = summary["sizes"][label]
            excess = max(low - size[0], size[1] - high)
            if excess > SIZE_TOLERANCE * max(high - low, 0.05 * (trained[1] - trained[0])):
                beyond = outside(size, [low, high])
    observed = asked.all_observed
    if pathway is not None and not asked.sizes and not (observed and not beyond):
        levels, values = np.array(summary["levels"][name]), np.union1d(asked.values, [asked.low, asked.high])
        covered = levels
        if len(levels) < summary["distinct"][name]:  # Rare values are known only by their range and cells.
            alone = [Cells(**cells) for cells in summary["cells"].get(name, ()) if len(cells["labels"]) == 1]
            covered = np.unique(np.concatenate([levels, trained, *(cells.means[:, 0] for cells in alone)]))
        if (found := pathway.sizes(name, covered, values)) is not None:
            seen, wanted, monotonic = found
            span = [seen.min(), seen.max()]
            if monotonic:
                beyond = beyond and (outside([wanted.min(), wanted.max()], span) or beyond)
            else:  # Other values of the driver may give the pathway the same value.
                beyond = outside([wanted.min(), wanted.max()], span)
                observed = bool(_among(wanted, np.sort(seen[np.isin(covered, levels)])).all())
    if beyond:
        return EXTRAPOLATED, beyond if math.isfinite(beyond) else None
    return OBSERVED if observed else INTERPOLATED, 0.0


def outside(asked: list[float], trained: list[float]) -> float:
    """How far one range reaches past another, in widths of that one."""
    (low, high), width = trained, trained[1] - trained[0]
    excess = max(low - asked[0], asked[1] - high)
    if not (low - asked[0] > _rounding(low, width) or asked[1] - high > _rounding(high, width)):
        return 0.0
    return float(excess / width) if width > 0 else math.inf


class PathwayProbe:
    """Evaluates a pathway at the state that a query starts from."""

    def __init__(self, model: Emulator, forcing: Forcing) -> None:
        self.model = model
        device = next(model.buffers()).device
        drivers = {feed.name: forcing.read(feed, 0, 1)[0, 0] for feed in forcing.feeds if not feed.prescribed}
        self.fields = {name: values[:1].to(device) for name, values in (forcing.initial | drivers).items()}

    @torch.no_grad()
    def reads_state(self, ranges: dict[str, list[float]]) -> bool:
        """Whether the pathway's value changes with the state, with its drivers at either end of `ranges`."""
        generator = torch.Generator().manual_seed(0)
        moved = {
            name: x + 0.01 * (x.abs().max() or 1) * torch.rand(x.shape, generator=generator).to(x)
            for name, x in self.fields.items()
            if name in self.model.state
        }
        for end in (0, 1):
            fields = self.fields | {
                name: torch.full_like(self.fields[name], ranges[name][end]) for name in ranges
            }
            one, other = self.model.pathway_at(fields), self.model.pathway_at(fields | moved)
            if any((one[name] - other[name]).abs().max() > 1e-5 * one[name].abs().max() for name in one):
                return True
        return False

    @torch.no_grad()
    def sizes(
        self, name: str, levels: np.ndarray, asked: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, bool] | None:
        """The pathway's size at trained and queried values of a driver, and whether it rises or falls throughout.

        None if its shape changes too, so that no one number describes it.
        """
        cells = max(values.numel() for values in self.fields.values()) * len(self.model.outputs)
        most = max(4, CELLS_EVALUATED // cells)
        complete = len(levels) <= most and len(asked) <= most
        levels, asked = levels[evenly(len(levels), most)], asked[evenly(len(asked), most)]
        values, inverse = np.unique(np.concatenate([levels, asked]), return_inverse=True)
        increments = self._increments(name, values)
        largest = increments[increments.square().sum(1).argmax()]
        size = increments @ largest / (largest @ largest)
        if not (increments - size[:, None] * largest).norm(dim=1).max() <= 0.01 * largest.norm():
            return None
        steps = np.diff(size.numpy())[np.diff(values) > 1e-4 * np.ptp(values)]
        monotonic = bool((steps > 0).all() or (steps < 0).all())
        seen, wanted = np.split(size.numpy()[inverse], [len(levels)])
        return (seen, wanted, monotonic) if monotonic or complete else None

    def _increments(self, name: str, values: np.ndarray) -> Tensor:
        fields: Fields = {key: x.repeat_interleave(len(values), 0) for key, x in self.fields.items()}
        like = fields[name]
        fields[name] = (
            torch.from_numpy(values).to(like).view(-1, *[1] * (like.dim() - 1)).expand_as(like).contiguous()
        )
        parts = [
            x.expand(len(values), *x.shape[1:]).reshape(len(values), -1)
            for x in self.model.pathway_at(fields, name).values()
        ]
        return torch.cat([like.new_zeros(len(values), 1), *parts], dim=1).double().cpu()


def _pieces(forcing: Forcing, feed: Feed, factual: bool) -> Iterator[tuple[int, Tensor]]:
    """Every queried value is read. Of a large factual field, a sample of times is enough."""
    if factual and forcing.steps * math.prod(forcing.trajectories.shape(feed.name)) > CELLS_EVALUATED:
        return (
            (step, forcing.read(feed, step, step + 1))
            for step in evenly(forcing.steps, STEPS_SAMPLED).tolist()
        )
    return forcing.blocks(feed)


def _among(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    if not len(levels):
        return np.zeros(len(values), dtype=bool)
    after = np.searchsorted(levels, values)
    nearest = np.abs(levels[np.clip([after - 1, after], 0, len(levels) - 1)] - values).min(0)
    return nearest <= _rounding(values, np.ptp(levels))


def _rounding(value: Any, width: float) -> Any:
    """Relative to the value itself, since a dose may span many powers of ten, but small beside the range too,
    since a time stamp varies only in its last digits.
    """
    return np.minimum(TOLERANCE * abs(value), 1e-4 * width or math.inf) + 1e-14 * width


def _widen(known: list[float], values: np.ndarray) -> list[float]:
    return [min(known[0], float(np.nanmin(values))), max(known[1], float(np.nanmax(values)))]
