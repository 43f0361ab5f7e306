"""The pathway as a prior: the data correct it where a driver varies on its own, and leave it where it does not."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from sci_reroute.core.correction import Posterior
from sci_reroute.data.windows import Windows
from sci_reroute.engine.networks import is_wide
from sci_reroute.trust.leftover import leftover_of
from sci_reroute.trust.outcome import Learned
from sci_reroute.trust.runs import finite_runs
from sci_reroute.trust.sampling import Sample
from sci_reroute.trust.sizes import fit_sizes
from sci_reroute.trust.small_data import SmallData, is_small

MOST_ROWS = 20_000  # That a polynomial backbone is fitted to.
MOST_VALUES = 2**14  # Rows times outputs, where it only stands in for the backbone.


@dataclass
class Calibration:
    """
    Attributes:
        findings: for the model's record.
        pathway: what the model takes before its backbone is trained.
        small: the fit itself, where the data are small. It holds a polynomial backbone too.
    """

    findings: dict[str, Any]
    pathway: Learned
    small: SmallData | None = None


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """The fits pass to and fro between NumPy and torch, whose idle threads would spin on each other's cores."""
    with threadpool_limits(1, "blas"):
        yield


@_one_blas_thread()
@torch.no_grad()
def calibration_of(
    sample: Sample,
    device: torch.device,
    calibrate: bool,
    held_out: Windows | None = None,
    seed: int = 0,
    backbone: bool = False,
    beside: bool = False,
) -> Calibration:
    """Changes nothing. Without `calibrate` the findings are the same, but the pathway stays as the model has it.

    Args:
        backbone: whether a fit of the polynomial is wanted even with no pathway.
        beside: whether the polynomial is added to a frozen backbone's step.
    """
    model = sample.model
    unchanged = Learned(dict(model.gains), model.quantiles, Posterior(model.posterior.correction))
    terms = model.posterior.correction.terms.terms if model.posterior.correction else []
    if not beside and any(term.kind == "backbone" for term in terms):
        calibrate = False  # The polynomial beside a frozen backbone holds for the pathway as it is.
    # A cramped polynomial would take its own misfit for the driver's effect. The fit for large data has the
    # backbone's prediction to go by, but cannot fit a scale, nor every `Between`.
    cramped = is_wide(len(model.inputs) * model.history, len(sample.source.targets))
    solved = not all(term.is_added for term in terms)  # Then some of them are its backbone's.
    stands_in = model.rerouted and (solved or not cramped or model.ranges or model.entry == "scale")
    rows = MOST_ROWS if backbone or beside else MOST_VALUES // max(3, len(sample.source.targets))
    runs = (
        finite_runs(sample.source, held_out, seed, rows, device)
        if (stands_in or backbone or beside) and is_small(sample.source)
        else None
    )
    if runs is not None and runs.folds > 1:
        small = SmallData(sample, runs, device, True, seed, beside)
        findings = small.findings(calibrate) if model.rerouted else {}
        if small.free and not calibrate:
            small = SmallData(sample, runs, device, False, seed, beside)
        return Calibration(findings, small.learned() if model.rerouted else unchanged, small)
    if not model.rerouted:
        return Calibration({}, unchanged)
    findings, learned = fit_sizes(model, sample, device, calibrate)
    return Calibration(findings, learned or unchanged)


@_one_blas_thread()
def rechecked(sample: Sample, device: torch.device, findings: dict[str, Any]) -> dict[str, Any]:
    """For large data, the test for missing terms. It needs a trained backbone as its control."""
    if "leftover" in findings or not sample.model.rerouted:
        return {}
    return {"leftover": leftover_of(sample.model, sample, device, findings["ties"])}
