"""Factual windows for training: which are usable, which are held out, and their tensors."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.data.forcing import feeds_of, read_context, starting_inputs
from sci_reroute.data.layout import working_dtype
from sci_reroute.data.survey import Survey, survey
from sci_reroute.data.trajectories import TIME, Trajectories
from sci_reroute.errors import ReRouteError, require_count


@dataclass
class Batch:
    """`initial` is (batch, *space). The rest are (step, batch, *space), and a missing target is NaN."""

    initial: Fields
    drivers: Fields
    prescribed: Fields
    targets: Fields
    incomplete: tuple[str, ...] = ()  # The targets that may hold NaN.

    def first_inputs(self) -> Fields:
        """All that the emulator takes at the first step."""
        return self.initial | {name: values[0] for name, values in self.drivers.items()}

    def split(self, sizes: list[int]) -> list["Batch"]:
        """Consecutive batches of these sizes, which share this one's memory."""
        parts = [Batch({}, {}, {}, {}, self.incomplete) for _ in sizes]
        for group, axis in (("initial", 0), ("drivers", 1), ("prescribed", 1), ("targets", 1)):
            for name, values in getattr(self, group).items():
                for part, piece in zip(parts, values.split_with_sizes(sizes, axis), strict=True):
                    getattr(part, group)[name] = piece
        return parts


@dataclass
class Windows:
    """Windows of `horizon` steps. Window i starts in `trajectory[i]`, from the inputs at index `time[i]`."""

    model: Emulator
    data: Trajectories
    surveys: dict[str, Survey]
    horizon: int
    trajectory: Tensor
    time: Tensor

    def __post_init__(self) -> None:
        self.dtype = working_dtype(self.model, self.data)
        self._feeds = feeds_of(self.model)
        # For each input, its starting keys from the oldest on, and that one's time. They are read together.
        self._lags: dict[str, tuple[list[str], int]] = {}
        for key, (name, offset) in reversed(starting_inputs(self.model).items()):
            self._lags.setdefault(name, ([], offset))[0].append(key)

    def __len__(self) -> int:
        return len(self.time)

    def select(self, chosen: Tensor) -> "Windows":
        return Windows(
            self.model, self.data, self.surveys, self.horizon, self.trajectory[chosen], self.time[chosen]
        )

    def sample(self, most: int, seed: int = 0) -> "Windows":
        """At most `most` of the windows, at random and in their original order."""
        if len(self) <= most:
            return self
        return self.select(
            torch.from_numpy(np.sort(np.random.default_rng(seed).choice(len(self), most, False)))
        )

    def batch(self, chosen: Tensor | slice, device: torch.device | None = None) -> Batch:
        trajectory, time = self.trajectory[chosen], self.time[chosen]

        def read(name: str, offset: int, length: int, filled: bool = False) -> Tensor:
            values = self.data.windows(name, trajectory, time + offset, length)
            return (self.data.filled(name, values, trajectory) if filled else values).to(device, self.dtype)

        fed = {feed: read(feed.name, feed.offset, self.horizon, not feed.prescribed) for feed in self._feeds}
        initial: Fields = {}
        for name, (keys, oldest) in self._lags.items():
            initial.update(zip(keys, read(name, oldest, len(keys), filled=True).unbind(), strict=True))
        context = read_context(self.model, self.data, trajectory, time, self.dtype)
        return Batch(
            initial=initial | {key: values.to(device) for key, values in context.items()},
            drivers={feed.name: values for feed, values in fed.items() if not feed.prescribed},
            prescribed={feed.name: values for feed, values in fed.items() if feed.prescribed},
            targets={name: read(name, self.model.lead, self.horizon) for name in self.targets},
            incomplete=tuple(name for name in self.targets if self.surveys[name].known_share < 1),
        )

    @property
    def values_per_window(self) -> int:
        memory = self.model.original.memory
        past = max(0, memory.steps if memory else 0, *self.model.past.values())
        return (self.horizon + self.model.history + past) * sum(
            math.prod(self.data.shape(name)) for name in self.surveys
        )

    @property
    def targets(self) -> list[str]:
        """The outputs that the data hold."""
        return [name for name in self.model.outputs if name in self.surveys]

    def scale(self, name: str) -> float:
        """The size that an output's errors are measured against: its one-step change, or else its spread."""
        found = self.surveys[name]
        return (found.change if name in self.model.state else 0) or found.std or abs(found.mean) or 1.0

    def fingerprint(self) -> str:
        digest = hashlib.sha256(torch.stack([self.trajectory, self.time]).numpy().data)
        digest.update("".join(found.fingerprint for found in self.surveys.values()).encode())
        return digest.hexdigest()

    def split(self, share: float, seed: int) -> tuple["Windows", "Windows"]:
        """Hold out whole trajectories or, where there is only one, its last block of time."""
        used = self.trajectory.unique()
        if len(used) > 1:
            count = min(max(1, round(share * len(used))), len(used) - 1)
            held_out = torch.isin(
                self.trajectory, used[np.random.default_rng(seed).permutation(len(used))[:count]]
            )
            return self.select(~held_out), self.select(held_out)
        cut = self.time[-max(1, round(share * len(self)))]
        training = self.select(self.time + self.horizon <= cut)  # No target is on both sides.
        if not len(training):
            raise ReRouteError(
                f"Expected enough data to train on some and validate on the rest, found one trajectory with "
                f"{len(self)} usable windows of {self.horizon} steps."
            )
        return training, self.select(self.time >= cut)


def find_windows(model: Emulator, data: Trajectories, horizon: int, skip_missing: bool = False) -> Windows:
    """Every window whose inputs are complete and that has some target.

    A missing state is a missing measurement, and no window starts from it. A missing driver beside known
    measurements is refused unless `skip_missing`.
    """
    require_count(horizon, "horizon")
    origin = model.origin
    starts = data.length - origin - model.lead - horizon + 1
    if not model.state and horizon > 1:
        raise ReRouteError(f"A static emulator has nothing to roll out, found horizon={horizon}.")
    if starts < 1:
        raise ReRouteError(
            f"Windows of {horizon} steps need {data.length - starts + 1} times, found {data.length}. "
            f"The data's dimensions are {dict(data.data.sizes)}."
        )
    if timeless := [name for name in model.state if TIME not in data.arrays[name].dims]:
        raise ReRouteError(f"Training needs the state {timeless[0]!r} over 'time', found no such dimension.")
    targets = [name for name in model.outputs if name in data.arrays]
    if not targets:
        raise ReRouteError(
            f"Expected at least one of the outputs {list(model.outputs)} in the data, found none."
        )
    data.hold_in_memory()
    surveys = {name: survey(data, name) for name in data.arrays}
    for name in model.drivers:
        model.check_range(name, surveys[name].low, surveys[name].high)

    def over(flags: np.ndarray, offset: int, length: int) -> np.ndarray:
        """(start, trajectory, step) flags for `length` times from each start plus `offset`."""
        return sliding_window_view(flags, length, axis=0)[origin + offset : origin + offset + starts]

    any_target = np.any([surveys[name].present for name in targets], axis=0)
    usable = over(any_target, model.lead, horizon).any(-1)
    for name, offset in starting_inputs(model).values():
        usable &= over(surveys[name].complete, offset, 1)[..., 0]
    measured = usable & over(any_target, model.lead, 1)[..., 0]
    for feed in feeds_of(model):
        found = surveys[feed.name]
        known = over(found.present if feed.prescribed else found.complete, feed.offset, horizon)
        if not (skip_missing or feed.prescribed) and (holes := np.argwhere(measured & ~known[..., 0])).size:
            raise ReRouteError(
                f"Expected finite values of the driver {feed.name!r}, found NaN at "
                f"{data.place(holes[0, 1], origin + feed.offset + holes[0, 0])} and {len(holes) - 1} other "
                "places. skip_missing=True trains without those steps."
            )
        usable &= known.all(-1)
    if not usable.any():
        incomplete = [name for name, found in surveys.items() if found.known_share < 1]
        raise ReRouteError(
            f"Expected a window of {horizon} steps with complete inputs, found NaN in {incomplete}."
        )
    trajectory, time = torch.from_numpy(np.ascontiguousarray(usable.T)).nonzero().unbind(1)
    return Windows(model, data, surveys, horizon, trajectory, time + origin)
