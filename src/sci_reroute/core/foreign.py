"""Emulators outside torch: any function of NumPy arrays, and estimators with scikit-learn's `fit` and `predict`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sci_reroute.core.fields import Fields
from sci_reroute.core.nests import map_tensors
from sci_reroute.errors import ReRouteError

CORRECTION_WIDTH = 32


class Foreign(nn.Module):
    """A module that leaves torch for NumPy, so that no gradient passes through it.

    A state's gradient is passed straight on, as if the step were the identity, for training over several steps.
    """

    def forward(self, fields: Fields) -> Fields:
        predicted = self.predict(map_tensors(Tensor.detach, fields))
        moving = [name for name in predicted if name in fields and fields[name].requires_grad]
        return predicted | {name: predicted[name] + (fields[name] - fields[name].detach()) for name in moving}

    def predict(self, fields: Fields) -> Fields:
        raise NotImplementedError


class Corrected(Foreign):
    """y = f(x) + scale * n(z), where f is frozen and z is x and f(x), standardised, in each cell.

    n is a linear map beside a small perceptron, and starts at zero. `standardise` sets z's statistics.
    """

    centre: Tensor
    spread: Tensor
    scale: Tensor

    def __init__(
        self, function: Callable[[dict[str, np.ndarray]], Any], keys: list[str], outputs: Sequence[str]
    ) -> None:
        super().__init__()
        self.function, self.keys, self.outputs = _shared(function), keys, outputs
        count = len(keys) + len(outputs)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            self.hidden = nn.Sequential(nn.Linear(count, CORRECTION_WIDTH), nn.SiLU())
            self.last = nn.Linear(count + CORRECTION_WIDTH, len(outputs))
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)
        for name, size in (("centre", count), ("spread", count), ("scale", len(outputs))):
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))

    def standardise(self, statistics: Mapping[str, tuple[float, float, float]]) -> None:
        """From each variable's mean, its spread, and the size of the correction that it may need."""
        names = [key.partition("[t-")[0] for key in (*self.keys, *self.outputs)]
        found = torch.tensor([statistics.get(name, (0, np.inf, 0)) for name in names], dtype=torch.float64)
        self.centre[:], self.spread[:], self.scale[:] = found[:, 0], found[:, 1], found[len(self.keys) :, 2]

    def predict(self, fields: Fields) -> Fields:
        like = fields[self.keys[0]]
        result = self.function({key: values.cpu().numpy().copy() for key, values in fields.items()})
        if not isinstance(result, Mapping) or not all(name in result for name in self.outputs):
            found = list(result) if isinstance(result, Mapping) else type(result).__name__
            raise ReRouteError(
                f"Expected the function to return a dict with {list(self.outputs)}, found {found}."
            )
        outputs = {name: torch.tensor(np.asarray(result[name])).to(like) for name in self.outputs}
        if not self.scale.any():
            return outputs
        given, corrections = [*(fields[key] for key in self.keys), *outputs.values()], {}
        for index, (name, values) in enumerate(outputs.items()):
            if values.shape not in corrections:
                z = (_columns(given, values.shape) - self.centre) / self.spread
                z = z.to(self.last.weight.dtype)
                corrections[values.shape] = self.last(torch.cat([z, self.hidden(z)], -1))
            outputs[name] = values + (self.scale[index] * corrections[values.shape][..., index]).to(like)
        return outputs


class Estimated(Foreign):
    """An estimator with a row for each sample and cell, and a column for each input, the oldest first.

    Attributes:
        stand_in: while this is a number, it is every prediction, and `seen` holds the estimator's rows.
    """

    def __init__(
        self, estimator: Any, keys: list[str], outputs: Sequence[str], changed: Sequence[str]
    ) -> None:
        super().__init__()
        if not all(callable(getattr(estimator, method, None)) for method in ("fit", "predict")):
            raise ReRouteError(
                f"Expected an estimator with fit and predict, found {type(estimator).__name__}."
            )
        self.estimator, self.keys, self.outputs, self.changed = estimator, keys, outputs, changed
        self.run = _shared(_predict)
        self.stand_in: float | None = None
        self.seen = np.empty((0, len(keys)))

    def predict(self, fields: Fields) -> Fields:
        given = torch.stack(torch.broadcast_tensors(*(fields[key] for key in self.keys)), -1)
        rows = given.reshape(-1, len(self.keys)).cpu().numpy()
        if self.stand_in is None:
            found = self.run(self.estimator, rows)
        else:
            self.seen, found = rows, np.full((len(rows), len(self.outputs)), self.stand_in)
        if found.size != len(rows) * len(self.outputs):
            raise ReRouteError(
                f"Expected the estimator to predict a column for each of {list(self.outputs)}, "
                f"found the shape {found.shape}."
            )
        columns = torch.tensor(found).to(given).reshape(*given.shape[:-1], -1).unbind(-1)
        pairs = zip(self.outputs, columns, strict=True)
        return {name: column + fields[name] if name in self.changed else column for name, column in pairs}


def _predict(estimator: Any, rows: np.ndarray) -> np.ndarray:
    """A row that has blown up, or lies past the end of its run, is NaN, which most estimators refuse."""
    finite = (np.abs(rows) < np.finfo(np.float32).max).all(1)
    found = np.asarray(estimator.predict(np.where(finite[:, None], rows, 0)), dtype=float)
    return np.where(finite, found.T, np.nan).T


def _columns(fields: list[Tensor], shape: torch.Size) -> Tensor:
    """Side by side on a last axis, in the cells of `shape`. A field is averaged over the axes that those lack."""
    columns = []
    for values in fields:
        axes = [axis for axis, size in enumerate(shape) if values.shape[axis] > size]
        columns.append((values.mean(axes, keepdim=True) if axes else values).expand(shape))
    return torch.stack(columns, -1)


def _shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function, which copies of a model share, and which is no library's and so is never compiled."""

    def wrapped(*arguments: Any) -> Any:
        return function(*arguments)

    wrapped.__module__ = ""
    return wrapped
