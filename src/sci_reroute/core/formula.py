"""A pathway written as text. It is saved with the model, and loading it runs no code."""

from collections.abc import Mapping
from typing import Any

import torch

from sci_reroute.core.expression import Expression
from sci_reroute.core.fields import Constants, Fields, constant
from sci_reroute.core.pathways import BuiltIn
from sci_reroute.errors import ReRouteError

MOST_FORMULAS = 200
REFERENCE = "_ref"
_PI = torch.tensor(torch.pi, dtype=torch.float64)


class Formula(BuiltIn, kind="formula"):
    """increment = a formula of the inputs, in which `T_ref` is the reference of the driver `T`.

        Formula({"power": "gamma * G * (T - T_ref)"}, where={"gamma": -2e-4})

    Args:
        increments: each affected variable's change in one step, which must be zero at the reference.
        where: further names. Each is a number, an array over space, or a formula of the inputs and of
            the names before it.

    Attributes:
        drivers: the inputs that appear both as they are and with `_ref`.
        variables: all the inputs that the formulas read.
    """

    def __init__(self, increments: Mapping[str, str], where: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        where = {} if where is None else where
        _check_arguments(increments, where)
        self.increments = {name: Expression(text) for name, text in increments.items()}
        self.terms = {name: Expression(text) for name, text in where.items() if isinstance(text, str)}
        self.constants = Constants(
            {name: constant(value, repr(name)) for name, value in where.items() if name not in self.terms}
        )

        # For each defined name, the inputs and references that it depends on.
        sources: dict[str, list[str]] = {name: [] for name in ("pi", *self.constants.keys)}
        for name, term in self.terms.items():
            if early := [used for used in term.names if used in self.terms and used not in sources]:
                raise ReRouteError(f"Expected {early[0]!r} to be defined before {name!r}, which uses it.")
            sources[name] = _sources(term, sources)
        needs = {name: _sources(formula, sources) for name, formula in self.increments.items()}
        read = dict.fromkeys(name for names in (*sources.values(), *needs.values()) for name in names)
        self.drivers = tuple(name for name in read if name + REFERENCE in read)
        references = {name + REFERENCE for name in self.drivers}
        self.variables = tuple(name for name in read if name not in references)
        for name, names in needs.items():
            if not references.intersection(names):
                raise ReRouteError(
                    f"Expected the formula for {name!r} to compare a driver with its reference, as in "
                    f"k * (T - T_ref), found {self.increments[name].text[:80]!r}. The reference's value "
                    "is given in `reference`, not in `where`."
                )

    def forward(self, fields: Fields, reference: Fields) -> Fields:
        self._check_names(fields)
        values = {"pi": _PI} | fields
        values |= {name + REFERENCE: reference[name] for name in self.drivers}
        values |= {name: self.constants[name] for name in self.constants.keys}
        for name, term in self.terms.items():
            values[name] = term(values)
        dtype = fields[self.drivers[0]].dtype
        return {name: formula(values).to(dtype) for name, formula in self.increments.items()}

    def _check_names(self, fields: Fields) -> None:
        if unknown := [name for name in self.variables if name not in fields]:
            raise ReRouteError(
                f"The formula uses {unknown[0]!r}. Expected one of the inputs {list(fields)}, "
                "or a name defined in `where`."
            )
        defined = [*self.constants.keys, *self.terms, *(name + REFERENCE for name in self.drivers)]
        if clashes := [name for name in defined if name in fields]:
            raise ReRouteError(f"{clashes[0]!r} is both an input and a name that the formula defines.")

    def arguments(self) -> dict[str, Any]:
        where = {name: self.constants[name].tolist() for name in self.constants.keys}
        return {
            "increments": {name: formula.text for name, formula in self.increments.items()},
            "where": where | {name: term.text for name, term in self.terms.items()},
        }

    def extra_repr(self) -> str:
        return ", ".join(f"{name} += {formula.text}" for name, formula in self.increments.items())


def _sources(expression: Expression, defined: Mapping[str, list[str]]) -> list[str]:
    return list(dict.fromkeys(source for name in expression.names for source in defined.get(name, [name])))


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
