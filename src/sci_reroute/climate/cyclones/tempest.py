"""TempestExtremes' two text formats. Each is a list of blocks: a header that counts rows, then the rows.

candidates:  year month day N hour         i j lon lat slp wind zs
tracks:      start N year month day hour   i j lon lat slp wind zs year month day hour
"""

import gzip
import lzma
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sci_reroute.climate.cyclones.dates import DATE, date_text, infer_calendar
from sci_reroute.climate.cyclones.detect import POINT
from sci_reroute.climate.cyclones.fields import in_pascals
from sci_reroute.climate.cyclones.stitching import Candidates
from sci_reroute.core.numerals import NUMBER
from sci_reroute.errors import ReRouteError

PLACE = ("i", "j", "lon", "lat")
MEASURES = ("slp", "wind", "zs")
CANDIDATE_HEADER = ("year", "month", "day", "N", "hour")
TRACK_HEADER = ("start", "N", "year", "month", "day", "hour")


def read_candidates(
    paths: str | Path | Iterable[str | Path],
    *,
    columns: Sequence[str] | None = None,
    calendar: str | None = None,
) -> Candidates:
    """One series of candidates from DetectNodes files, in any order.

    `columns` names what follows lon and lat, if that is not slp, wind and zs; other names are passed over.
    The files do not say their `calendar`, so by default it is the one in which their steps are even.

    Examples:
        >>> from sci_reroute.climate import cyclones
        >>> paths = cyclones.write_candidates(cyclones.find_candidates("run.nc"), "nodes.txt")
        >>> cyclones.stitch(cyclones.read_candidates(paths))["track_id"].nunique()
        3
    """
    steps: dict[tuple[int, ...], bytes] = {}
    for path in [paths] if isinstance(paths, str | Path) else paths:
        headers, rows = _read_blocks(path, CANDIDATE_HEADER)
        if not len(headers):
            raise ReRouteError(f"{path}: expected candidates, found an empty file.")
        packed, end = _points(rows, columns, path).tobytes(), 0
        for year, month, day, count, hour in headers.tolist():
            start, end = end, end + count * POINT.itemsize
            if steps.setdefault(date := (year, month, day, hour), packed[start:end]) != packed[start:end]:
                raise ReRouteError(f"{path}: {date_text(date)} comes twice with different candidates.")
    return Candidates.from_steps(steps, calendar or infer_calendar(np.array(sorted(steps)).reshape(-1, 4)))


def read_text_tracks(path: str | Path, columns: Sequence[str] | None) -> pd.DataFrame:
    headers, rows = _read_blocks(path, TRACK_HEADER)
    table = pd.DataFrame(rows[:, -4:].astype(int), columns=DATE).join(
        pd.DataFrame(_points(rows[:, :-4], columns, path))
    )
    table.insert(0, "track_id", np.repeat(np.arange(len(headers)), headers[:, 0]))
    return table


def _read_blocks(path: str | Path, layout: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The numbers in all headers, and all rows."""
    opener: Any = {".gz": gzip.open, ".xz": lzma.open}.get(Path(path).suffix, open)
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            every_line = file.read().split("\n")
    except (OSError, EOFError, UnicodeError, lzma.LZMAError) as error:
        raise ReRouteError(f"{path}: expected a UTF-8 text file; {error}.") from None
    numbers = [n for n, line in enumerate(every_line) if line.strip() and not line.startswith("#")]
    lines = [every_line[n] for n in numbers]

    def refuse(at: int, expected: str) -> ReRouteError:
        return ReRouteError(f"{path}, line {numbers[at] + 1}: expected {expected}, found {lines[at][:90]!r}.")

    pattern = re.compile(r"\s*" + r"\s+".join(w if w == "start" else r"(\d{1,9})" for w in layout) + r"\s*")
    headers, row_lines, at = [], list[int](), 0
    while at < len(lines):
        if not (match := pattern.fullmatch(lines[at])):
            raise refuse(at, f"the header '{' '.join(layout)}'")
        headers.append([int(number) for number in match.groups()])
        count = int(lines[at].split()[layout.index("N")])
        if at + count >= len(lines):
            raise refuse(at, f"{count} rows after this header, but the file ends after {len(lines) - at - 1}")
        row_lines.extend(range(at + 1, at + 1 + count))
        at += 1 + count

    least = len(PLACE) + 1 + (len(DATE) if layout == TRACK_HEADER else 0)
    rows = np.empty((0, least))
    if row_lines:
        width = max(least, len(lines[row_lines[0]].split()))
        try:
            rows = np.loadtxt([lines[at] for at in row_lines], ndmin=2).reshape(len(row_lines), width)
        except ValueError:
            row_pattern = re.compile(rf"\s*(({NUMBER}|nan)(\s+|$)){{{width}}}", re.I | re.A)
            at = next((at for at in row_lines if not row_pattern.fullmatch(lines[at])), row_lines[0])
            raise refuse(at, f"a row of {width} numbers") from None
    return np.array(headers, int).reshape(-1, 5), rows


def _points(rows: np.ndarray, columns: Sequence[str] | None, path: str | Path) -> np.ndarray:
    points = np.zeros(len(rows), POINT)
    if not len(rows):
        return points
    n_measures = rows.shape[1] - len(PLACE)
    columns = [name for name in columns if name not in PLACE] if columns else MEASURES[:n_measures]
    if len(columns) != n_measures:
        raise ReRouteError(
            f"{path}: expected the columns {', '.join(columns)} after lon and lat, found {n_measures}. "
            "Name them all with the columns option."
        )
    found = dict(zip([*PLACE, *columns], rows.T, strict=True))
    for name in (*PLACE, *MEASURES):
        points[name] = found.get(name, np.nan)
    check_values(points, path)
    return points


def check_values(points: np.ndarray | pd.DataFrame, path: str | Path) -> None:
    """Brings pressure to Pa, and refuses values that cannot belong to their column."""
    for name, low, high in (("lat", -90, 90), ("lon", -360, 720), ("wind", 0, 250)):
        values = np.asarray(points[name])
        is_wrong = ~((values >= low) & (values <= high))
        if is_wrong.any() and not (name == "wind" and np.isnan(values).all()):
            raise ReRouteError(
                f"{path}: expected {name} from {low} to {high}, found {values[is_wrong][0]:g}."
            )
    if not np.isnan(points["slp"]).all():
        points["slp"] = in_pascals(np.asarray(points["slp"]), f"{path}: slp")


def write_candidates(candidates: Candidates | Sequence[Candidates], path: str | Path) -> list[Path]:
    """Writes DetectNodes' format, in one file for each series, and returns their paths.

    Examples:
        >>> from sci_reroute.climate import cyclones
        >>> paths = cyclones.write_candidates(cyclones.find_candidates("run.nc"), "nodes.txt")
        >>> [path.name for path in paths]
        ['nodes.txt']
    """
    every = [candidates] if isinstance(candidates, Candidates) else candidates
    paths = series_paths(path, [series.labels for series in every])
    for series, target in zip(every, paths, strict=True):
        rows = iter(_rows(pd.DataFrame(series.points)))
        lines = []
        for (year, month, day, hour), count in zip(
            series.dates.tolist(), series.counts.tolist(), strict=True
        ):
            lines += [f"{year}\t{month}\t{day}\t{count}\t{hour}", *(next(rows) for _ in range(count))]
        write_lines(lines, target)
    return paths


def track_lines(tracks: pd.DataFrame) -> list[str]:
    """One series' tracks in StitchNodes' format."""
    rows, dates = _rows(tracks), ["\t".join(map(str, date)) for date in tracks[DATE].to_numpy().tolist()]
    lines = []
    for points in tracks.groupby("track_id").indices.values():
        lines += [f"start\t{len(points)}\t{dates[points[0]]}", *(f"{rows[p]}\t{dates[p]}" for p in points)]
    return lines


def _rows(points: pd.DataFrame) -> list[str]:
    measures = list(MEASURES)
    while len(measures) > 1 and points[measures[-1]].isna().all():
        measures.pop()
    template = "\t{}\t{}\t{:.6f}\t{:.6f}" + "\t{:.6e}" * len(measures)
    return [template.format(*row) for row in points[[*PLACE, *measures]].itertuples(index=False, name=None)]


def write_lines(lines: Iterable[str], path: Path) -> None:
    opener: Any = {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix, open)
    with opener(path, "wt", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def series_paths(path: str | Path, labels: Sequence[Mapping[str, Any]]) -> list[Path]:
    """The text formats hold one series, so several go to `tracks.factual.member-0.txt` and so on."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if len(labels) < 2:
        return [path] * len(labels)
    suffix = "".join(path.suffixes[-2 if path.suffix in (".gz", ".xz") else -1 :])
    shared = {name for name, value in labels[0].items() if all(other.get(name) == value for other in labels)}
    tags = [
        ".".join(
            str(value) if name == "arm" else f"{name}-{value}"
            for name, value in series.items()
            if name not in shared
        )
        for series in labels
    ]
    tags = [re.sub(r"[^\w.+-]", "_", tag) for tag in tags]
    if len(set(tags)) < len(tags):
        tags = [f"{number}.{tag}" for number, tag in enumerate(tags)]
    return [path.with_name(f"{path.name.removesuffix(suffix)}.{tag}{suffix}") for tag in tags]
