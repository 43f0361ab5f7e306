"""One self-contained HTML page for an answer. It holds no script, and fetches nothing."""

import html
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import jinja2
import xarray as xr

from sci_reroute.errors import ReRouteError
from sci_reroute.report import drawing
from sci_reroute.report.effects import MOST_VALUES, EffectFigures, Series
from sci_reroute.report.evidence import skill_table, support_pictures
from sci_reroute.report.replay import replay_pictures, replay_table
from sci_reroute.report.summary import Summary, signed, summarise
from sci_reroute.trust import DO_NOT_USE, USE, USE_WITH_CARE
from sci_reroute.trust.assessment import Assessment
from sci_reroute.trust.sensitivity import Sensitivity
from sci_reroute.trust.wording import about_leftover, listed, span

TONES = {USE: "good", USE_WITH_CARE: "caution", DO_NOT_USE: "poor"}
MOST_VARIABLES = 6
MOST_VARIABLES_INLINE = 2

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


class Result(Protocol):
    factual: xr.Dataset

    @property
    def effect(self) -> xr.Dataset: ...
    @property
    def interval(self) -> xr.Dataset | None: ...
    @property
    def assessment(self) -> Assessment: ...
    def interval_of(self, reduce: Callable[[xr.Dataset], xr.Dataset]) -> xr.Dataset | None: ...


def render_page(
    answer: Result,
    baseline: Result | None = None,
    truth: xr.Dataset | None = None,
    sensitivity: Sensitivity | None = None,
    title: str | None = None,
    variables: Sequence[str] | None = None,
    figures: Mapping[str, Any] | None = None,
    provenance: Mapping[str, Any] | None = None,
    measurements: xr.Dataset | None = None,
    tables: Mapping[str, Any] | None = None,
) -> str:
    assessment, names = answer.assessment, _chosen(answer.effect, variables)
    units = {
        str(name): str(values.attrs.get("units", "")) for name, values in answer.factual.data_vars.items()
    }
    extra = [drawing.picture(figure, str(caption), wide=True) for caption, figure in (figures or {}).items()]
    drawn = names if all(answer.effect.sizes.values()) else []
    summaries = (
        summarise(answer.effect[drawn], answer.interval_of, MOST_VALUES)
        if drawn and assessment.queried
        else {}
    )
    effects, replays = {}, []
    with drawing.style():
        for name in drawn:
            if measurements is not None and name in measurements:
                replays.append(replay_pictures(answer.factual[name], measurements[name]))
            if assessment.queried:
                series = _series(summaries[name], answer, baseline, truth)
                scaled = None if sensitivity is None else sensitivity.effects.get(name)
                effects[name] = EffectFigures(series, answer.factual[name], scaled).rows()
        support = support_pictures(assessment)
    told = ("Also", "Replay", "Pathway")  # Those that the page gives in its own way, further up.
    return _templates.get_template("page.html").render(
        title=title or _question(assessment),
        assessment=assessment,
        tone=TONES[assessment.verdict],
        summaries=list(summaries.values()),
        signed=signed,
        effects=effects,
        baseline=baseline is not None,
        left_out=listed([name for name in answer.effect.data_vars if name not in names]),
        replays=[row for row in replays if row],
        replay_errors=assessment.replay and replay_table(assessment.replay),
        support=support,
        sections={subject: lines for subject, lines in assessment.sections().items() if subject not in told},
        leftover=assessment.leftover and about_leftover(assessment.leftover),
        sensitivity=sensitivity and sensitivity.sentences(),
        extra=extra,
        tables={heading: (list(each), each.to_numpy().tolist()) for heading, each in (tables or {}).items()},
        skill=skill_table(assessment, units),
        provenance=assessment.provenance | dict(provenance or {}),
    )


def render_inline(answer: Result, measurements: xr.Dataset | None) -> str:
    """For a notebook: in a frame, so that neither's styles touch the other's."""
    names = [str(name) for name in answer.effect.data_vars][:MOST_VARIABLES_INLINE]
    page = render_page(answer, variables=names, measurements=measurements)
    style = "width:100%;height:640px;border:1px solid #d5dae1;border-radius:6px"
    return f'<iframe sandbox title="ReRoute report" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _chosen(effect: xr.Dataset, variables: Sequence[str] | None) -> list[str]:
    known = [str(name) for name in effect.data_vars]
    names = (
        known[:MOST_VARIABLES]
        if variables is None
        else [variables]
        if isinstance(variables, str)
        else list(variables)
    )
    if not set(names) <= set(known):
        raise ReRouteError(f"Expected variables to be some of the answer's, {known}, found {names}.")
    return names


def _series(
    summary: Summary, answer: Result, baseline: Result | None, truth: xr.Dataset | None
) -> list[Series]:
    name = summary.name
    effect = answer.effect[name]
    series = [
        Series("ReRoute" if answer.assessment.gains else "Emulator", drawing.OURS, effect, summary=summary)
    ]
    if baseline is not None and name in baseline.effect:
        series.append(
            Series("Baseline", drawing.BASELINE, _matched(baseline.effect[name], effect, "baseline"))
        )
    if truth is not None and name in truth:
        true = _matched(truth[name], effect, "truth") - answer.factual[name]
        series.append(Series("Truth", drawing.TRUTH, true.transpose(*effect.dims), dashed=True))
    return series


def _matched(other: xr.DataArray, effect: xr.DataArray, what: str) -> xr.DataArray:
    """On the answer's own labels, which it must match in size. It may lack a dimension, such as `member`."""
    if any(effect.sizes.get(dim) != size for dim, size in other.sizes.items()):
        raise ReRouteError(
            f"Expected the {what} of {effect.name!r} to have the answer's sizes, {dict(effect.sizes)}, "
            f"found {dict(other.sizes)}."
        )
    return xr.DataArray(
        other.variable, coords={dim: effect[dim] for dim in other.dims if dim in effect.coords}
    )


def _question(assessment: Assessment) -> str:
    asked = [
        f"{name} {'were' if found.asked[0] == found.asked[1] else 'ranged from'} {span(found.asked, found.units)}"
        for name, found in assessment.drivers.items()
    ]
    if not assessment.queried:
        return "A factual run"
    return f"What if {listed(asked)}?" if asked else "What if?"
