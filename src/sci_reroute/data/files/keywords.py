"""What a user says about how to read files, and what the files themselves then settle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from sci_reroute.data.files.names import TIME, TRAJECTORY, Choice
from sci_reroute.errors import ReRouteError, require_count

Axes = str | Sequence[str] | Mapping[str, str | Sequence[str] | None]
Join = Literal["time", "trajectory"] | None
Header = int | Sequence[str] | None
Markers = float | str | Sequence[float | str]
Missing = Markers | Mapping[str, Markers] | None


@dataclass
class Keywords:
    """Those of `open_trajectories`."""

    trajectory: Choice = None
    time: Any = None
    axes: Axes | None = None
    join: Join = None
    header: Header = None
    columns: Sequence[str] = ()
    missing: Missing = None
    resample: float | str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    calendar: str | None = None
    encoding: str | None = None
    sheet: str | Sequence[str] | None = None
    text_columns: Sequence[str] = ()
    storage_options: Mapping[str, Any] | None = None
    # For `reroute init`: each value that some file showed a keyword to have, and what was not used.
    shown: dict[str, list[Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, value, allowed in ("decimal", self.decimal, ".,"), ("join", self.join, (TIME, TRAJECTORY)):
            if value not in (None, *allowed):
                raise ReRouteError(f"{name}: expected {allowed[0]!r} or {allowed[1]!r}, found {value!r}.")
        if self.header not in (None, []) and not isinstance(self.header, list | tuple):
            require_count(self.header, "header, unless it is a list of names,")
        self.columns, self.text_columns = listed(self.columns), listed(self.text_columns)

    def show(self, keyword: str, value: Any) -> None:
        if value not in self.shown.setdefault(keyword, []):
            self.shown[keyword].append(value)


def axis_names(axes: Any) -> tuple[str, ...]:
    return tuple(axes.replace(",", " ").split() if isinstance(axes, str) else map(str, axes or ()))


def listed(given: Any) -> list[Any]:
    """One value, several or none, as a list."""
    given = () if given is None or given is False else given
    return list(given) if isinstance(given, list | tuple) else [given]
