"""Fits the emulators of `core.foreign`, and stores a fitted estimator without pickling it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.foreign import Corrected, Estimated
from sci_reroute.data.windows import Windows
from sci_reroute.errors import ReRouteError

MOST_VALUES, VALUES_SAMPLED = 2**25, 2**12
ESTIMATOR = "estimator"  # Its key among a saved model's weights.


@torch.no_grad()
def prepare(windows: Windows, seed: int) -> None:
    """Scale a function's correction for these data, or fit an estimator that has never been fitted."""
    original = windows.model.original
    if isinstance(module := original.module, Corrected) and not module.scale.any():
        batch = windows.sample(max(2, VALUES_SAMPLED // windows.values_per_window)).batch(slice(None))
        predicted = original.predict(batch.first_inputs())
        sizes = {name: windows.scale(name) for name in windows.surveys}
        for name, target in batch.targets.items():
            if predicted[name].shape == target[0].shape:  # Any other shape is refused later, by name.
                sizes[name] = max(sizes[name], (predicted[name] - target[0]).square().nanmean().sqrt().item())
        surveys = windows.surveys.items()
        module.standardise({name: (each.mean, each.std or np.inf, sizes[name]) for name, each in surveys})
    elif isinstance(module, Estimated) and not _is_fitted(module):
        refit(original, windows, seed)


@torch.no_grad()
def refit(model: Emulator, windows: Windows, seed: int) -> bool:
    """Fit a clone of the model's estimator, if it has one, so that the whole model predicts the next step.

    However it is rerouted, a prediction is a + b n, where n is the estimator's. Steps with n = 0 and n = 1 give
    a and b, and the rows that the estimator sees. Its target is then (y - a) / b.
    """
    module = model.original.module
    if not isinstance(module, Estimated):
        return False
    if missing := [name for name in model.outputs if name not in windows.targets]:
        raise ReRouteError(
            f"An estimator is fitted to all its outputs at once, but the data lack {missing[0]!r}."
        )
    batch = windows.sample(max(1, MOST_VALUES // windows.values_per_window), seed).batch(slice(None))
    steps = []
    try:
        for module.stand_in in (0.0, 1.0):
            steps.append(model.predict({key: x.double() for key, x in batch.first_inputs().items()}))
        rows = module.seen
    finally:
        module.stand_in, module.seen = None, module.seen[:0].copy()
    a, a_plus_b = steps
    columns = [
        ((batch.targets[name][0] - a[name]) / (a_plus_b[name] - a[name])).flatten() for name in model.outputs
    ]
    targets = torch.stack(columns, 1).numpy()
    known = np.isfinite(targets).all(1)
    if not known.any():
        raise ReRouteError(f"Expected some step at which all of {list(model.outputs)} are known, found none.")
    module.estimator = _fitted(module.estimator, rows[known], targets[known], seed)
    return True


def stored_estimator(model: Emulator) -> dict[str, Tensor]:
    module = model.original.module
    if not isinstance(module, Estimated):
        return {}
    return {ESTIMATOR: torch.frombuffer(bytearray(_skops().dumps(module.estimator)), dtype=torch.uint8)}


def restore_estimator(model: Emulator, weights: dict[str, Tensor]) -> None:
    """Take it out of `weights`. It may hold only the types that the user's own estimator has once it is fitted."""
    module = model.original.module
    if isinstance(module, Estimated) and ESTIMATOR in weights:
        skops, own = _skops(), module.estimator
        if not _is_fitted(module):
            made_up = np.random.default_rng(0).random((256, len(module.keys) + len(module.outputs)))
            own = _fitted(own, made_up[:, : len(module.keys)], made_up[:, len(module.keys) :], 0)
        try:
            trusted = skops.get_untrusted_types(data=skops.dumps(own))
            module.estimator = skops.loads(weights.pop(ESTIMATOR).numpy().tobytes(), trusted=trusted)
        except TypeError as error:
            raise ReRouteError(f"The saved estimator is not of the kind in emulator=: {error}") from None
        if type(module.estimator) is not type(own):
            kinds = (type(each).__name__ for each in (module.estimator, own))
            raise ReRouteError("The saved estimator is a {}, found a {} in emulator=.".format(*kinds))


def _fitted(estimator: Any, rows: np.ndarray, targets: np.ndarray, seed: int) -> Any:
    from sklearn.base import clone

    fresh = clone(estimator, safe=False)
    if hasattr(fresh, "get_params"):
        unseeded = [
            key for key, value in fresh.get_params().items() if key.endswith("random_state") and value is None
        ]
        fresh.set_params(**dict.fromkeys(unseeded, seed % 2**32))
    fresh.fit(rows, targets[:, 0] if targets.shape[1] == 1 else targets)
    return fresh


def _is_fitted(module: Estimated) -> bool:
    try:
        module.estimator.predict(np.ones((1, len(module.keys))))
    except (AttributeError, ValueError) as error:  # scikit-learn's NotFittedError is both.
        return not isinstance(error, AttributeError)
    return True


def _skops() -> Any:
    try:
        import skops.io
    except ImportError:
        raise ReRouteError(
            "Storing an estimator needs skops: pip install 'sci-reroute[estimators]'."
        ) from None
    return skops.io
