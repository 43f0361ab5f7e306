"""A pathway's sizes and missing terms for fields, and for tables too wide for `small_data`.

`single_steps` gives each size an estimate and a standard error. Here they meet the prior, under which a size is
as likely to be exactly right as to be off by a heavy-tailed amount. The size that is used is the posterior mean.
Terms that `leftover` finds are added one at a time, as in forward selection.
"""

import math
from collections import defaultdict
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import least_squares
from scipy.special import expit

from sci_reroute.core.correction import DOUBT, WHOLE, Correction, Posterior, Term, Terms
from sci_reroute.core.emulator import Emulator
from sci_reroute.engine.preflight import tile_rows
from sci_reroute.trust.findings import Coefficient, Gain
from sci_reroute.trust.findings import Term as AddedTerm
from sci_reroute.trust.leftover import Trial, try_terms
from sci_reroute.trust.outcome import Z_90, Learned, ramp
from sci_reroute.trust.sampling import Sample
from sci_reroute.trust.single_steps import LEVEL, PathwayFit, Ties, uncorrected

WIDE = 10  # Standard deviations of an input, within which a term is exact.
MOST_TERMS = 3  # For each output.
# Biases that no amount of data removes, as shares of the size: of the pooled one, and of one output's against it.
POOLED_BIAS, OUTPUT_BIAS = 0.006, 0.02


def fit_sizes(
    model: Emulator, sample: Sample, device: torch.device, calibrate: bool
) -> tuple[dict[str, Any], Learned | None]:
    """The findings, and what the model should take. That is None where it should stay as it is."""
    with uncorrected(model):
        # A constraint may undo a term, or spread it over other outputs, and so makes its size a guess.
        open_to_terms = calibrate and model.family is None and model.original.constraint is None
        fit = PathwayFit(model, sample, device, candidates=open_to_terms)
        ties, terms = fit.find_ties(), list[Trial]()
        for _ in range(MOST_TERMS * open_to_terms):
            if not (more := _best_terms(fit, ties)):
                break
            terms += more
            fit = PathwayFit(model, sample, device, candidates=True, added=_as_correction(terms, sample))
        added = _as_correction(terms, sample)
        gains = _posterior(fit, fit.judge(ties))
        if calibrate and model.entry == "input" and any(gain.value != 1 for gain in gains.values()):
            # The backbone was run at the old gains, and is a better control at the new ones.
            model.gains.update(_values(model, gains))
            fit = PathwayFit(model, sample, device, candidates=False, added=added)
            gains = _posterior(fit, fit.judge(ties))
    findings: dict[str, Any] = {"ties": ties}
    learned = None
    if calibrate and any(gain.estimate is not None for gain in gains.values()):
        learned = Learned(_values(model, gains), model.quantiles, Posterior(_with_sizes(added, gains)))
        named = {(trial.output, trial.term.driver): trial for trial in reversed(terms)}.values()
        findings["terms"] = [
            asdict(AddedTerm(x.term.driver, x.output, x.words, float(x.share))) for x in named
        ]
        if model.ranges and len(gains) == 1:
            findings["coefficients"], gains = _into_ranges(model, sample, device, learned, gains)
    else:
        gains = {
            part: replace(gain, value=model.gains[part or model.rerouted[0]], outputs={})
            for part, gain in gains.items()
        }
    findings["gains"] = {name: gains[name if name in gains else WHOLE].to_dict() for name in model.rerouted}
    return findings, learned


def posterior_shift(shift: float, error: float, bias: float, doubt: float = DOUBT) -> float:
    """The posterior mean of a shift from the prior's centre, from its estimate and standard error."""
    slab, null = max(doubt, abs(shift)) ** 2, error**2 + bias**2
    odds = (shift**2 / null - shift**2 / (null + slab) - math.log1p(slab / null)) / 2
    weights = ramp(expit(np.array([odds, -odds])))
    return float(weights[0] * shift * slab / (slab + error**2))


def _posterior(fit: PathwayFit, gains: dict[str | None, Gain]) -> dict[str, Gain]:
    """A sign is never turned round here: one step of a large system is too weak a ground. The check flags it."""
    found = {}
    for index, (part, gain) in enumerate(gains.items()):
        if gain.estimate is not None:
            error = (gain.interval[1] - gain.estimate) / Z_90
            bias = math.hypot(POOLED_BIAS, fit.timing[index] - 1)
            value = 1 + posterior_shift(gain.estimate - 1, error, bias)
            value = value if value > 0 else 1.0
            outputs = _by_output(fit, index, value) if gain.identified else {}
            gain = replace(gain, value=value, supported=gain.identified and value != 1, outputs=outputs)
        found[part or WHOLE] = gain
    return found


def _by_output(fit: PathwayFit, index: int, pooled: float) -> dict[str, dict[str, Any]]:
    own = fit.by_output(index)
    outputs = {}
    for name, estimates in own.items() if len(own) > 1 else ():
        estimate, half_width = (
            fit.start[index] + fit.shift[index] + estimates.values[index],
            estimates.half_widths(LEVEL)[index],
        )
        bias = abs(pooled) * math.hypot(OUTPUT_BIAS, fit.timing[index] - 1)
        value = pooled + posterior_shift(estimate - pooled, half_width / Z_90, bias, DOUBT * abs(pooled))
        if value != pooled and value > 0:
            outputs[name] = {
                "value": float(value),
                "interval": [float(estimate - half_width), float(estimate + half_width)],
            }
    return {name: outputs.get(name, {"value": pooled, "interval": None}) for name in own} if outputs else {}


def _values(model: Emulator, gains: dict[str, Gain]) -> dict[str, float]:
    return {name: gains[name if name in gains else WHOLE].value for name in model.rerouted}


def _best_terms(fit: PathwayFit, ties: Ties) -> list[Trial]:
    """For each output, the term that the data show most clearly, if a cell's own values can give it."""
    data, reference = fit.sample.windows.data, fit.model.reference
    best: dict[str, Trial] = {}
    for trial in sorted(
        try_terms(fit, ties, resized=True)[1], key=lambda x: x.share / (x.margin(LEVEL) or 1e-300)
    ):
        best[trial.output] = trial
    return [
        trial
        for name, trial in best.items()
        if trial.term.pointwise
        and data.shape(name) == data.grid
        and all(isinstance(x, float) for x in reference.values())
    ]


def _as_correction(trials: list[Trial], sample: Sample) -> Correction | None:
    model, surveys = sample.model, sample.windows.surveys
    ranges = {
        key: (model.reference.get(name, surveys[name].mean), WIDE * surveys[name].std or 1)
        for name in model.inputs
        for key in model.lags_of(name)
    }
    weights: dict[Term, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for trial in trials:
        driver, factor = trial.term.driver, trial.term.factor
        slope = trial.estimates.values[-1] * ranges[driver][1]
        if factor:
            product = 1.5 * math.sqrt(5) if factor == driver else 3  # That of the Legendre polynomials.
            weights[Term("driver", (factor, driver), driver)][trial.output] += (
                slope * ranges[factor][1] / product
            )
            slope *= 0 if factor in model.rerouted else ranges[factor][0] - trial.term.centre
        weights[Term("driver", (driver,), driver)][trial.output] += slope / math.sqrt(3)
    outputs = list(dict.fromkeys(trial.output for trial in trials))
    table = torch.tensor(
        [[[each[name] for name in outputs] for each in weights.values()]], dtype=torch.float64
    )
    return Correction(Terms(list(weights), ranges, {}), outputs, table) if trials else None


def _with_sizes(added: Correction | None, gains: dict[str, Gain]) -> Correction | None:
    sizes = {
        (part, name): own["value"] - gain.value
        for part, gain in gains.items()
        for name, own in gain.outputs.items()
        if own["value"] != gain.value
    }
    values = torch.tensor([list(sizes.values())], dtype=torch.float64)
    return replace(added or Correction(), sized=list(sizes), sizes=values) if sizes else added


@torch.no_grad()
def _into_ranges(
    model: Emulator, sample: Sample, device: torch.device, learned: Learned, gains: dict[str, Gain]
) -> tuple[dict[str, Any], dict[str, Gain]]:
    """Move each `Between` until the pathway has the fitted size. The gain keeps what their ranges cannot reach."""
    ((part, gain),) = gains.items()
    assert gain.estimate is not None
    some = sample.windows.sample(min(64, tile_rows(sample.windows.data, device)))
    fields, start = some.batch(slice(None), device).first_inputs(), model.quantiles

    def pathway(quantiles: np.ndarray) -> np.ndarray:
        model.quantiles = quantiles.tolist()
        found = model.pathway_at(fields)
        model.quantiles = start
        scales = {name: some.scale(name) if name in some.surveys else 1 for name in found}
        return (
            torch.cat([values.double().flatten() / scales[name] for name, values in found.items()])
            .cpu()
            .numpy()
        )

    written, estimate = pathway(np.array(start)), gain.estimate
    error = np.linalg.norm(written) * math.hypot((gain.interval[1] - estimate) / Z_90, POOLED_BIAS)
    found = least_squares(
        lambda z: np.append((pathway(z + 1) - estimate * written) / error, z + 1),
        -np.ones(len(start)),
        diff_step=1e-3,
    )
    quantiles, errors = found.x + 1, np.sqrt(np.linalg.inv(found.jac.T @ found.jac).diagonal())
    reached = float(pathway(quantiles) @ written / (written @ written))
    if reached <= 0 or learned.posterior.correction:
        return {}, gains
    value = 1 + posterior_shift(
        estimate / reached - 1, error / np.linalg.norm(written) / reached, POOLED_BIAS
    )
    learned.quantiles, learned.gains = (
        quantiles.tolist(),
        dict.fromkeys(model.rerouted, value if value > 0 else 1.0),
    )
    coefficients = {
        name: asdict(Coefficient.of(stated, z, Z_90 * spread))
        for (name, stated), z, spread in zip(model.ranges.items(), quantiles, errors, strict=True)
    }
    low, high = (end / reached for end in gain.interval)
    used = learned.gains[model.rerouted[0]]
    return coefficients, {
        part: replace(
            gain, value=used, estimate=estimate / reached, interval=(low, high), supported=used != 1
        )
    }
