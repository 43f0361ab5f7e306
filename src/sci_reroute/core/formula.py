"""A pathway written as text. It is saved with the model, and loading it runs no code."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from sci_reroute.core.expression import Expression
from sci_reroute.core.fields import Constants, Fields, constant, past_of
from sci_reroute.core.filters import MOST_PAST
from sci_reroute.core.pathways import BuiltIn
from sci_reroute.errors import ReRouteError

MOST_FORMULAS = 200
REFERENCE = "_ref"
_PI = torch.tensor(torch.pi, dtype=torch.float64)


@dataclass(frozen=True)
class Between:
    """A coefficient that is known only roughly: `where={"k": Between(0.01, 0.03)}`.

    Examples:
        >>> import sci_reroute as rr
        >>> heating = rr.Formula({"T": "(heater - heater_ref) / C"}, where={"C": rr.Between(1.5, 2.5)})
        >>> heating.coefficients()["C"].item()  # The middle, until `finetune` fits it.
        2.0
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        ends = self.low, self.high
        if not all(isinstance(end, Real) and math.isfinite(end) for end in ends) or self.low >= self.high:
            raise ReRouteError(f"Expected Between two finite numbers, the lower first, found {ends}.")

    def at(self, quantile: Tensor) -> Tensor:
        """low + (high - low) Phi(z). A standard normal z makes that uniform over the range."""
        return self.low + (self.high - self.low) * torch.special.ndtr(quantile)


class Formula(BuiltIn, kind="formula"):
    """increment = a formula of the inputs, in which `T_ref` is the reference of the driver `T`.

    Args:
        increments: each affected variable's change in one step, which must be zero at the reference.
        where: further names. Each is a number, a `Between`, an array over space, or a formula of the inputs
            and of the names before it.

    Attributes:
        drivers: the inputs that appear both as they are and with `_ref`.
        variables: all the inputs that the formulas read.
        ranges: the names that are `Between`.
        quantiles: the z of each, in that order. It starts at 0, the middle of the range.

    Examples:
        >>> import sci_reroute as rr, torch
        >>> derating = rr.Formula({"power": "gamma * G * (T - T_ref)"}, where={"gamma": -2e-4})
        >>> derating({"G": torch.tensor([1000.0]), "T": torch.tensor([65.0])}, {"T": torch.tensor([25.0])})
        {'power': tensor([-8.])}
    """

    def __init__(self, increments: Mapping[str, str], where: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        where = {} if where is None else where
        _check_arguments(increments, where)
        self.increments = {name: Expression(text) for name, text in increments.items()}
        self.terms = {name: Expression(text) for name, text in where.items() if isinstance(text, str)}
        self.ranges = {name: found for name, value in where.items() if (found := _as_range(value))}
        plain = [name for name in where if name not in self.terms and name not in self.ranges]
        self.constants = Constants({name: constant(where[name], repr(name)) for name in plain}, where)
        self.quantiles = nn.ParameterList(torch.zeros((), dtype=torch.float64) for _ in self.ranges)

        # For each defined name, the inputs and references that it depends on, and how many steps back.
        sources: dict[str, dict[str, int]] = {name: {} for name in ("pi", *plain, *self.ranges)}
        longest = {name: self.constants[name].item() for name in plain if not self.constants[name].dim()}
        longest |= {name: found.high if found.low >= 0 else found.low for name, found in self.ranges.items()}
        for name, term in self.terms.items():
            if early := [used for used in term.names if used in self.terms and used not in sources]:
                raise ReRouteError(f"Expected {early[0]!r} to be defined before {name!r}, which uses it.")
            sources[name] = term.reach(sources, longest)
        needs = {name: formula.reach(sources, longest) for name, formula in self.increments.items()}
        expressions = (*self.terms.values(), *self.increments.values())
        read = dict.fromkeys(name for each in expressions for name in each.names if name not in sources)
        self.drivers = tuple(name for name in read if name + REFERENCE in read)
        references = {name + REFERENCE for name in self.drivers}
        self.variables = tuple(name for name in read if name not in references)
        reaches = [(name, steps) for each in needs.values() for name, steps in each.items() if steps]
        self._past = {
            name: max(steps for _, steps in reaches) for name, _ in reaches if name in self.variables
        }
        if max(self._past.values(), default=0) > MOST_PAST:
            raise ReRouteError(f"Expected delay and smooth to reach back at most {MOST_PAST:,} steps in all.")
        for name, names in needs.items():
            if not references.intersection(names):
                raise ReRouteError(
                    f"Expected the formula for {name!r} to compare a driver with its reference, as in "
                    f"k * (T - T_ref), found {self.increments[name].text[:80]!r}. The reference's value "
                    "is given in `reference`, not in `where`."
                )

    @property
    def past(self) -> dict[str, int]:
        return self._past

    def coefficients(self) -> Fields:
        """The present value of each `Between`."""
        pairs = zip(self.ranges.items(), self.quantiles, strict=True)
        return {name: found.at(quantile) for (name, found), quantile in pairs}

    def forward(self, fields: Fields, reference: Fields) -> Fields:
        self._check_names(fields)
        given = {name: fields[name] for name in self.variables}
        given |= {name + REFERENCE: reference[name] for name in self.drivers}
        # The filters work along a second axis, of time, on which the present comes last.
        values = {name: value[:, None] for name, value in given.items()}
        for name, steps in self._past.items():
            values[name] = torch.cat([fields[past_of(name)][:, -steps:], values[name]], 1)
        values |= {"pi": _PI} | {name: self.constants[name] for name in self.constants.keys}
        values |= self.coefficients()
        for name, term in self.terms.items():
            values[name] = term(values)
        dtype = fields[self.drivers[0]].dtype
        return {name: formula(values)[:, -1].to(dtype) for name, formula in self.increments.items()}

    def check(self, fields: Fields) -> None:
        self._check_names(fields)
        grid = torch.broadcast_tensors(*(fields[name] for name in self.variables))[0].shape[1:]
        for name in self.constants.keys:
            shape = self.constants[name].shape
            if len(shape) > len(grid) or not all(
                n == m or 1 in (n, m) for n, m in zip(shape[::-1], grid[::-1], strict=False)
            ):
                raise ReRouteError(
                    f"Expected {name!r} in `where` to be a number, or an array that fits the grid {tuple(grid)}, "
                    f"found the shape {tuple(shape)}. A range is written Between(low, high), or in a job "
                    "{between: [low, high]}."
                )

    def _check_names(self, fields: Fields) -> None:
        if unknown := [name for name in self.variables if name not in fields]:
            raise ReRouteError(
                f"The formula uses {unknown[0]!r}. Expected one of the inputs {list(fields)}, "
                "or a name defined in `where`."
            )
        defined = [
            *self.constants.keys,
            *self.ranges,
            *self.terms,
            *(name + REFERENCE for name in self.drivers),
        ]
        if clashes := [name for name in defined if name in fields]:
            raise ReRouteError(f"{clashes[0]!r} is both an input and a name that the formula defines.")

    def arguments(self) -> dict[str, Any]:
        where: dict[str, Any] = {name: self.constants[name].tolist() for name in self.constants.keys}
        where |= {
            name: {"between": [float(each.low), float(each.high)]} for name, each in self.ranges.items()
        }
        return {
            "increments": {name: formula.text for name, formula in self.increments.items()},
            "where": where | {name: term.text for name, term in self.terms.items()},
        }

    def extra_repr(self) -> str:
        return ", ".join(f"{name} += {formula.text}" for name, formula in self.increments.items())


def _as_range(value: Any) -> Between | None:
    """JSON and YAML write one as {"between": [low, high]}."""
    if (
        isinstance(value, Mapping)
        and list(value) == ["between"]
        and isinstance(ends := value["between"], list)
    ):
        if len(ends) != 2:
            raise ReRouteError(f"Expected between to have two numbers, found {ends!r:.80}.")
        return Between(*ends)
    return value if isinstance(value, Between) else None


def _check_arguments(increments: Any, where: Any) -> None:
    if not isinstance(increments, Mapping) or not increments:
        raise ReRouteError(
            f"Expected a dict from each affected variable to its formula, found {increments!r:.80}."
        )
    if not isinstance(where, Mapping):
        raise ReRouteError(f"Expected where to be a dict from name to value, found {where!r:.80}.")
    if (count := len(increments) + len(where)) > MOST_FORMULAS:
        raise ReRouteError(f"Expected at most {MOST_FORMULAS} formulas and constants, found {count:,}.")
    for name, text in increments.items():
        if not isinstance(text, str):
            raise ReRouteError(f"Expected the formula for {name!r} to be text, found {text!r:.80}.")
