"""What the data add to a pathway, and the doubt that they leave. All of it is plain data, saved with the model.

With G_d the pathway of driver d as written, and f_t the terms below, a corrected model is

    increments to v = sum over d of (gain_d + size_dv) G_dv
    output o        = the step with those increments + sum over t of weight_to f_t
"""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor

from sci_reroute.core.fields import Fields, derived
from sci_reroute.core.legendre import factors_of, products

if TYPE_CHECKING:
    from sci_reroute.core.emulator import Emulator

DOUBT = 0.4  # The standard deviation of a pathway's size as a share of it, before any data.
WHOLE = ""  # In place of a driver: all of a pathway that is no sum over its drivers.


@dataclass(frozen=True)
class Term:
    """With p the product of Legendre polynomials in `factors`, z the backbone's inputs and s the drivers:

    "backbone":  p(z)
    "shape":     G(z, far) for `variable`, the pathway at one fixed value of `driver`
    "pathway":   G(z, s) p(z) for `variable`
    "driver":    p(z, s) - p(z, s0)

    The last two are zero at the reference. The first two never see the driver.
    """

    kind: Literal["backbone", "shape", "pathway", "driver"]
    factors: tuple[str, ...] = ()
    driver: str = WHOLE
    variable: str = ""

    @property
    def is_added(self) -> bool:
        """Whether it adds to what a driver does."""
        return self.kind in ("pathway", "driver")


class Terms:
    """Evaluates terms together.

    Args:
        ranges: the centre and half-width of each input that is a factor.
        far: for each driver with a "shape", the value that it is taken at.
    """

    def __init__(
        self, terms: Sequence[Term], ranges: Mapping[str, Sequence[float]], far: Mapping[str, float]
    ) -> None:
        used = {key for term in terms for key in term.factors}
        self.terms, self.far = list(terms), dict(far)
        self.ranges = {key: list(ends) for key, ends in ranges.items() if key in used}
        keys = list(self.ranges)
        self._factors = factors_of((tuple(map(keys.index, term.factors)) for term in terms), len(keys) + 1)
        self._differenced = torch.tensor([i for i, term in enumerate(terms) if term.kind == "driver"]).long()
        sources = [(term.kind, term.driver, term.variable) if term.variable else None for term in terms]
        self._sources = [source for source in dict.fromkeys(sources) if source]
        self._source_of = torch.tensor([self._sources.index(each) + 1 if each else 0 for each in sources])

    def __len__(self) -> int:
        return len(self.terms)

    def __call__(self, model: "Emulator", fields: Fields, dtype: torch.dtype | None = None) -> Tensor:
        """(batch, *space, term). The pathway gets `fields` as they are, and the rest is done in `dtype`."""
        like = fields[model.inputs[0]]
        dtype = dtype or like.dtype
        ranges, factors, differenced, source_of = derived(
            (self, dtype, like.device),
            lambda: (
                torch.tensor([*self.ranges.values(), [0, 1]], dtype=dtype, device=like.device).T,
                *(each.to(like.device) for each in (self._factors, self._differenced, self._source_of)),
            ),
        )

        def stacked(values: list[Tensor]) -> Tensor:
            return torch.stack(torch.broadcast_tensors(*values), -1).to(dtype)

        def scaled(given: Fields) -> Tensor:
            return (stacked([*(given[key] for key in self.ranges), like]) - ranges[0]) / ranges[1]

        reference = model.reference_like(fields)
        values = products(scaled(fields), factors)
        if len(differenced):
            pinned = products(scaled(model.pin(fields, reference)), factors[:, differenced])
            pinned = pinned.expand(*values.shape[:-1], -1)
            values = values.index_add(-1, differenced, pinned, alpha=-1)
        if self._sources:
            found: dict[tuple[str, str], Fields] = {}
            for kind, driver, _ in self._sources:
                if (kind, driver) not in found:
                    seen = fields
                    if kind == "shape":
                        far = {driver: torch.full_like(fields[driver], self.far[driver])}
                        seen = model.pin(fields, reference | far)
                    found[kind, driver] = model.pathway_at(seen, driver or None)
            sources = [found[kind, driver][variable] for kind, driver, variable in self._sources]
            values = values * stacked([torch.ones_like(like), *sources]).index_select(-1, source_of)
        return values

    def select(self, chosen: Sequence[int]) -> "Terms":
        return Terms([self.terms[index] for index in chosen], self.ranges, self.far)


@dataclass(eq=False)
class Correction:
    """One correction, or several draws. Each tensor's first axis is the draw.

    Attributes:
        weights: (draw, term, output), for `outputs`.
        sizes: (draw, entry), added to the gain of each (driver, variable) in `sized`. No variable means all.
        quantiles: (draw, coefficient), added to the z of each `Between`.
        share: the variance of an effect is this times the sum of its squared changes over the draws.
    """

    terms: Terms = field(default_factory=lambda: Terms([], {}, {}))
    outputs: Sequence[str] = ()
    weights: Tensor = field(default_factory=lambda: torch.zeros(1, 0, 0))
    sized: Sequence[tuple[str, str]] = ()
    sizes: Tensor = field(default_factory=lambda: torch.zeros(1, 0))
    quantiles: Tensor = field(default_factory=lambda: torch.zeros(1, 0))
    share: float = 1.0

    def __len__(self) -> int:
        return len(self.sizes)

    def with_a_zero(self) -> "Correction":
        """With one more draw at the end, which changes nothing."""
        weights, sizes = (
            torch.cat([each, torch.zeros_like(each[:1])]) for each in (self.weights, self.sizes)
        )
        return replace(self, weights=weights, sizes=sizes)

    def scaled(self, factor: float) -> "Correction":
        """With all that it does for the drivers multiplied by `factor`."""
        factors = torch.tensor(
            [factor if term.is_added else 1 for term in self.terms.terms], dtype=torch.float64
        )
        return replace(self, weights=self.weights * factors[:, None], sizes=self.sizes * factor)

    def with_shapes_of(self, other: "Correction") -> "Correction":
        """With the other's "shape" terms too, which are part of the backbone that it was fitted with."""
        shapes = [index for index, term in enumerate(other.terms.terms) if term.kind == "shape"]
        if not shapes or tuple(other.outputs) != tuple(self.outputs):
            return self
        terms = Terms(self.terms.terms + other.terms.select(shapes).terms, self.terms.ranges, other.terms.far)
        return replace(self, terms=terms, weights=torch.cat([self.weights, other.weights[:, shapes]], 1))

    def increments(self, model: "Emulator", fields: Fields, draw: Tensor | None = None) -> Fields:
        """What the sizes add to the pathway's increments. `draw` has a number for each row of the batch."""
        like, added = fields[model.inputs[0]], Fields()
        sizes = derived((self, "sizes", like.dtype, like.device), lambda: self.sizes.to(like))
        sizes = sizes[0] if draw is None else sizes[draw].T.reshape(-1, len(draw), *[1] * (like.dim() - 1))
        parts = {part: model.pathway_at(fields, part or None) for part in dict(self.sized)}
        for (part, variable), size in zip(self.sized, sizes, strict=True):
            for key in parts[part].keys() & (model.lags_of(variable) if variable else parts[part]):
                added[key] = added.get(key, 0) + size * parts[part][key]
        return added

    def added_to(
        self, predicted: Fields, model: "Emulator", fields: Fields, draw: Tensor | None = None
    ) -> Fields:
        if not len(self.terms):
            return predicted
        values = self.terms(model, fields)
        weights = derived((self, "weights", values.dtype, values.device), lambda: self.weights.to(values))
        added = (
            values @ weights[0] if draw is None else torch.einsum("b...t,bto->b...o", values, weights[draw])
        )
        return predicted | {
            name: predicted[name] + each for name, each in zip(self.outputs, added.unbind(-1), strict=True)
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "terms": [
                [kind, list(factors), *rest] for kind, factors, *rest in map(astuple, self.terms.terms)
            ],
            "ranges": self.terms.ranges,
            "far": self.terms.far,
            "outputs": list(self.outputs),
            "sized": [list(entry) for entry in self.sized],
            "share": self.share,
            **{name: _packed(getattr(self, name)) for name in ("weights", "sizes", "quantiles")},
        }

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> "Correction":
        terms = [Term(kind, tuple(factors), *rest) for kind, factors, *rest in saved["terms"]]
        return Correction(
            Terms(terms, saved["ranges"], saved["far"]),
            tuple(saved["outputs"]),
            _unpacked(saved["weights"]),
            [(driver, variable) for driver, variable in saved["sized"]],
            _unpacked(saved["sizes"]),
            _unpacked(saved["quantiles"]),
            float(saved["share"]),
        )


@dataclass
class Posterior:
    """What `finetune` learned beside the weights and the gains. An accelerated model shares this object.

    Attributes:
        correction: what the model adds to its pathway.
        draws: departures from the model that the data allow. An interval runs each as a member.
    """

    correction: Correction | None = None
    draws: Correction | None = None

    def to_dict(self) -> dict[str, Any]:
        return {name: value.to_dict() for name, value in vars(self).items() if value is not None}

    def restore(self, saved: Mapping[str, Any]) -> None:
        for name in vars(self):
            setattr(self, name, Correction.from_dict(saved[name]) if name in saved else None)


def _packed(values: Tensor) -> dict[str, Any]:
    content = values.double().numpy().astype("<f8").tobytes()
    return {"shape": list(values.shape), "float64": base64.b64encode(content).decode()}


def _unpacked(saved: Mapping[str, Any]) -> Tensor:
    values = np.frombuffer(base64.b64decode(saved["float64"]), "<f8")
    return torch.from_numpy(values.astype(float).reshape(saved["shape"]))
