"""Which inputs move with a driver, and whether it seems to be set by the state."""

import numpy as np
from scipy.special import fdtrc

from sci_reroute.data.aggregates import Table
from sci_reroute.trust.findings import Entanglement
from sci_reroute.trust.polynomials import held_out_error, polynomial, products_by_fold, residuals, standardise
from sci_reroute.trust.sampling import Sample, evenly

LEAST_PROXY_SHARE = 0.3
MOST_PROXIES = 4
MOST_ROWS = 1024
FEEDBACK_SIGNIFICANCE = 1e-3
LEAST_FEEDBACK_SHARE = 0.05
OWN_LAGS = 2


def entanglement(sample: Sample, driver: str) -> Entanglement:
    """R^2 = 1 - sum (s - f(z))^2 / sum (s - mean s)^2 on held-out folds, for polynomials f of other inputs z."""
    own = [label for label in sample.table if sample.variable[label] == driver]
    others = {label: values for label, values in sample.table.items() if label not in own}
    if not own or not others or len(np.unique(sample.fold)) < 3:
        return Entanglement(0.0, {}, [])
    values, rows = sample.table[own[0]], evenly(len(sample), MOST_ROWS)

    def explained(labels: list[str]) -> float:
        columns = np.stack([others[label][rows] for label in labels], axis=1)
        target, shares = standardise(values[rows]), [0.0]
        for degree in (1, 3 if len(labels) < 3 else 2):
            products = products_by_fold(
                np.column_stack([polynomial(columns, degree), target]), sample.fold[rows] % 5
            )
            shares.append(1 - held_out_error(products) / len(rows))
        return max(shares)

    alone = {label: explained([label]) for label in others}
    ranked = sorted(alone, key=lambda label: -alone[label])
    together = max(alone[ranked[0]], explained(ranked[:2]), explained(ranked[:8]), explained(ranked[:32]))
    proxies = {
        label: round(alone[label], 4) for label in ranked[:MOST_PROXIES] if alone[label] > LEAST_PROXY_SHARE
    }
    return Entanglement(round(together, 4), proxies, _responds_to(sample, values, others))


def _responds_to(sample: Sample, driver: np.ndarray, others: Table) -> list[str]:
    """The states that predict the driver beyond its own past and the other drivers (Granger 1969).

    A driver that is set once for each run is tested against the state that the run starts from.
    """
    state_names = set(sample.model.state)
    states = {label: x for label, x in others.items() if sample.variable[label] in state_names}
    drivers = [x for label, x in others.items() if label not in states]
    if sample.steady(driver):
        rows = sample.firsts[sample.time[sample.firsts] == sample.time.min()]
        known = [x[rows] for x in drivers]
        size = driver.var()
    else:
        earlier = [sample.earlier(lag) for lag in range(1, OWN_LAGS + 1)]
        rows = np.flatnonzero(np.min(earlier, axis=0) >= 0)
        known = [x[rows] for x in drivers] + [x[lag[rows]] for x in (driver, *drivers) for lag in earlier]
        size = np.square(driver[rows] - driver[earlier[0][rows]]).mean() if len(rows) else 0
    freedom = len(rows) - len(known) - 2
    if freedom < 5 or not states:
        return []
    base = polynomial(np.column_stack([np.zeros(len(rows)), *known]), 1)
    left = residuals(base, standardise(driver)[rows]) * driver.std()
    found = []
    partialled = residuals(base, standardise(np.column_stack(list(states.values())))[rows])
    for label, new in zip(states, partialled.T, strict=True):
        if new.std() > 1e-4:
            gained = (new @ left) ** 2 / (new @ new)
            chance = fdtrc(1, freedom, freedom * gained / max(left @ left - gained, 1e-300))
            if chance < FEEDBACK_SIGNIFICANCE / len(states) and gained > LEAST_FEEDBACK_SHARE * size * len(
                rows
            ):
                found.append(sample.variable[label])
    return list(dict.fromkeys(found))
