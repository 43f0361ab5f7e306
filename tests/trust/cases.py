"""Models of the toy system x' = 0.9 x + a + 2 b, examined by `finetune` but not trained."""

import numpy as np
import xarray as xr
from toys import KEEP, relaxation

import sci_reroute as rr

BOTH = ("trajectory", "time")


def examined(data, pathway=None, reference=None, **options):
    """The backbone is exact and has no weights, so `finetune` only summarises, calibrates and checks."""
    model = rr.ReRouted(relaxation(), reference or {"a": 0.0}, pathway or rr.Linear("a", {"x": 1.0}))
    rr.finetune(model, data, updates=0, **options)
    return model


def runs(a, b, effect=lambda a, x: a, steps=20, noise=0.0, seed=0):
    """`a` is a value for each run, or a function of b and the state. `effect` is what it really does."""
    rng = np.random.default_rng([seed, 1])
    xs, drivers = [5 + 5 * rng.standard_normal(len(b))], []
    for _ in range(steps + 1):
        drivers.append(a(b, xs[-1]) if callable(a) else a)
        xs.append(KEEP * xs[-1] + effect(drivers[-1], xs[-1]) + 2 * b + noise * rng.standard_normal(len(b)))
    return xr.Dataset(
        {
            "x": (BOTH, np.array(xs[:-1]).T, {"units": "K"}),
            "a": (BOTH, np.array(drivers).T),
            "b": ("trajectory", b),
        }
    )


def entangled(count=40, scatter=0.1, seed=0, **options):
    rng = np.random.default_rng(seed)
    b = rng.random(count)
    return runs(b + scatter * rng.standard_normal(count), b, seed=seed, **options)


def as_field(data):
    """The same runs with a space axis, which takes them to the fit for large data."""
    return data.assign(x=data.x.expand_dims(cell=2, axis=-1))
