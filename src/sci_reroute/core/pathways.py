"""Pathways: what a driver does directly in one step, relative to its reference.

A pathway is any callable `(fields, reference) -> increments`. Those here are plain data, so they are
saved with a model. A coefficient is a number, or an array that broadcasts over the space axes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sci_reroute.core.fields import Constants, Fields, constant
from sci_reroute.errors import ReRouteError

Pathway = Callable[[Fields, Fields], Mapping[str, Tensor]]


class BuiltIn(nn.Module):
    """A pathway that JSON can describe. Adding two gives their sum."""

    kinds: ClassVar[dict[str, type["BuiltIn"]]] = {}
    kind: ClassVar[str]
    drivers: tuple[str, ...]

    @property
    def past(self) -> dict[str, int]:
        """For each input whose earlier values it reads, how many steps back."""
        return {}

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind = kind
        BuiltIn.kinds[kind] = cls

    def arguments(self) -> dict[str, Any]:
        """The constructor's keywords, as plain data."""
        raise NotImplementedError

    def check_range(self, driver: str, low: float, high: float) -> None:
        """Refuse values of a driver at which the pathway is not defined."""

    def check(self, fields: Fields) -> None:
        """Refuse inputs that the pathway does not fit."""

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, **self.arguments()}

    @staticmethod
    def from_dict(description: Mapping[str, Any]) -> "BuiltIn":
        arguments = dict(description)
        kind = arguments.pop("kind", None)
        if kind not in BuiltIn.kinds:
            raise ReRouteError(f"Expected a pathway of kind {sorted(BuiltIn.kinds)}, found {kind!r}.")
        return BuiltIn.kinds[kind](**arguments)

    def __add__(self, other: "BuiltIn") -> "Sum":
        return Sum([self, other])


class Linear(BuiltIn, kind="linear"):
    """increment = coefficient * (s - s0), for each variable in `coefficients`.

    Examples:
        >>> import sci_reroute as rr, torch
        >>> heating = rr.Linear("heater", {"T": 0.5})
        >>> heating({"heater": torch.tensor([3.0, 5.0])}, {"heater": torch.tensor(3.0)})
        {'T': tensor([0., 1.])}
    """

    def __init__(self, driver: str, coefficients: Mapping[str, Any]) -> None:
        super().__init__()
        self.drivers = (driver,)
        self.coefficients = _constants(coefficients, "coefficient")

    def forward(self, fields: Fields, reference: Fields) -> Fields:
        (driver,) = self.drivers
        return _times(self.coefficients, fields[driver] - reference[driver])

    def arguments(self) -> dict[str, Any]:
        return {"driver": self.drivers[0], "coefficients": _plain(self.coefficients)}


class LogRatio(BuiltIn, kind="log-ratio"):
    """increment = coefficient * L + quadratic * L^2, where L = ln(s / s0).

    Examples:
        >>> import sci_reroute as rr, torch
        >>> forcing = rr.LogRatio("co2", {"flux": 5.35})
        >>> forcing({"co2": torch.tensor([280.0, 560.0])}, {"co2": torch.tensor(280.0)})
        {'flux': tensor([0.0000, 3.7083])}
    """

    def __init__(
        self, driver: str, coefficients: Mapping[str, Any], quadratic: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.drivers = (driver,)
        self.coefficients = _constants(coefficients, "coefficient")
        self.quadratic = _constants(quadratic or {}, "quadratic coefficient")

    def forward(self, fields: Fields, reference: Fields) -> Fields:
        (driver,) = self.drivers
        log_ratio = torch.log(fields[driver] / reference[driver])
        return add_fields(_times(self.coefficients, log_ratio), _times(self.quadratic, log_ratio**2))

    def check_range(self, driver: str, low: float, high: float) -> None:
        if driver in self.drivers and low <= 0:
            raise ReRouteError(f"A log-ratio pathway needs {driver!r} above zero, found {low:g}.")

    def arguments(self) -> dict[str, Any]:
        coefficients, quadratic = _plain(self.coefficients), _plain(self.quadratic)
        return {"driver": self.drivers[0], "coefficients": coefficients, "quadratic": quadratic}


class Table(BuiltIn, kind="table"):
    """increment = R(s) - R(s0), where R is linear between the rows of a table.

    `responses` gives each variable's R at `values`, as an array `(value, *space)`.

    Examples:
        >>> import sci_reroute as rr, torch
        >>> valve = rr.Table("opening", [0.0, 0.5, 1.0], {"level": [0.0, 4.0, 5.0]})
        >>> valve({"opening": torch.tensor([0.25, 1.0])}, {"opening": torch.tensor([0.5, 0.5])})
        {'level': tensor([-2.,  1.])}
    """

    values: Tensor

    def __init__(self, driver: str, values: Sequence[float], responses: Mapping[str, Any]) -> None:
        super().__init__()
        self.drivers = (driver,)
        knots, tables = constant(values, "the table's values"), _constants(responses, "response")
        if knots.dim() != 1 or len(knots) < 2 or len(knots.unique()) < len(knots):
            raise ReRouteError(f"Expected two or more distinct values of {driver!r}, found {knots.tolist()}.")
        order = knots.argsort()
        for name in responses:
            if tables[name].shape[:1] != knots.shape:
                raise ReRouteError(
                    f"Expected the response of {name!r} to have {len(knots)} rows, one for each value of "
                    f"{driver!r}, found the shape {tuple(tables[name].shape)}."
                )
            tables.put(name, tables[name][order])
            if name in tables.labelled:
                tables.labelled[name] = tables.labelled[name][order.numpy()]
        self.register_buffer("values", knots[order])
        self.responses = tables

    def forward(self, fields: Fields, reference: Fields) -> Fields:
        (driver,) = self.drivers
        actual, pinned = fields[driver], reference[driver]
        return {
            name: (self._look_up(name, actual) - self._look_up(name, pinned)).to(actual.dtype)
            for name in self.responses.keys
        }

    def _look_up(self, name: str, driver: Tensor) -> Tensor:
        table = self.responses[name]
        driver = driver.to(self.values.dtype).contiguous()
        row = (torch.searchsorted(self.values, driver) - 1).clamp(0, len(self.values) - 2)
        share = (driver - self.values[row]) / (self.values[row + 1] - self.values[row])
        cells = torch.arange(table[0].numel(), device=table.device).view(table.shape[1:] or (1,))
        flat = table.reshape(len(table), -1)
        return torch.lerp(flat[row, cells], flat[row + 1, cells], share)

    def check_range(self, driver: str, low: float, high: float) -> None:
        first, last = self.values[0].item(), self.values[-1].item()
        rounding = 1e-6 * max(abs(first), abs(last))
        if driver in self.drivers and (low < first - rounding or high > last + rounding):
            raise ReRouteError(
                f"The pathway's table covers {driver!r} from {first:g} to {last:g}, "
                f"found values from {low:g} to {high:g}."
            )

    def arguments(self) -> dict[str, Any]:
        return {
            "driver": self.drivers[0],
            "values": self.values.tolist(),
            "responses": _plain(self.responses),
        }


class Sum(BuiltIn, kind="sum"):
    """The sum of built-in pathways, usually one for each driver."""

    def __init__(self, terms: Sequence[BuiltIn | Mapping[str, Any]]) -> None:
        super().__init__()
        built = [BuiltIn.from_dict(term) if isinstance(term, Mapping) else term for term in terms]
        if not all(isinstance(term, BuiltIn) for term in built):
            raise ReRouteError("Only built-in pathways can be added with +. Sum others inside one function.")
        self.terms: Any = nn.ModuleList(built)
        self.drivers = tuple(dict.fromkeys(driver for term in built for driver in term.drivers))

    def forward(self, fields: Fields, reference: Fields) -> Fields:
        return add_fields(*(term(fields, reference) for term in self.terms))

    def check(self, fields: Fields) -> None:
        for term in self.terms:
            term.check(fields)

    @property
    def past(self) -> dict[str, int]:
        return dict(
            sorted((item for term in self.terms for item in term.past.items()), key=lambda item: item[1])
        )

    def check_range(self, driver: str, low: float, high: float) -> None:
        for term in self.terms:
            term.check_range(driver, low, high)

    def arguments(self) -> dict[str, Any]:
        return {"terms": [term.to_dict() for term in self.terms]}


def add_fields(*summands: Mapping[str, Tensor]) -> Fields:
    """Add by name. A name that a summand lacks counts as zero there."""
    total: Fields = {}
    for summand in summands:
        for name, value in summand.items():
            total[name] = total[name] + value if name in total else value
    return total


def _constants(values: Mapping[str, Any], what: str) -> Constants:
    if not isinstance(values, Mapping):
        raise ReRouteError(f"Expected a dict from each affected variable to its {what}, found {values!r}.")
    return Constants(
        {name: constant(value, f"the {what} of {name!r}") for name, value in values.items()}, values
    )


def _times(coefficients: Constants, factor: Tensor) -> Fields:
    return {name: coefficients[name].to(factor.dtype) * factor for name in coefficients.keys}


def _plain(constants: Constants) -> dict[str, Any]:
    return {name: constants[name].tolist() for name in constants.keys}
