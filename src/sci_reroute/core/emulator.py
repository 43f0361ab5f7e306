"""An emulator: a torch module that takes named fields one step forward."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from sci_reroute.core.channels import Channels, Statistics
from sci_reroute.core.family import Family
from sci_reroute.core.fields import Fields, lagged
from sci_reroute.errors import ReRouteError, require_count

MOST_HISTORY = 1000

Constraint = Callable[[Fields, Fields, Fields, Fields], Fields]


class Emulator(nn.Module):
    """One step from the inputs at t to the outputs at t+1, in physical units.

    A name in both `inputs` and `outputs` is *state*, and is fed back. An input alone is a *driver*, and an
    output alone a *diagnostic*. With no state the emulator is static: inputs and outputs share their time.

    Args:
        module: maps fields to fields.
        history: how many of the latest inputs `module` gets. Earlier ones are named "u[t-1]", "u[t-2]"...
        next_step: drivers that are read at t+1 instead of t.
        prescribed: variables whose values at t+1 are read from the data and given to `constrain`.
        constrain: `(predicted, before, prescribed, carry) -> outputs`, the second part of the step.
    """

    family: Family | None = None

    def __init__(
        self,
        module: Callable[[Fields], Mapping[str, Tensor]],
        inputs: Iterable[str],
        outputs: Iterable[str],
        *,
        history: int = 1,
        next_step: Iterable[str] = (),
        prescribed: Iterable[str] = (),
        constrain: Constraint | None = None,
    ) -> None:
        super().__init__()
        self.module = module
        self.inputs = _names(inputs, "inputs")
        self.outputs = _names(outputs, "outputs")
        self.history = history
        self.next_step = _names(next_step, "next_step")
        self.prescribed = _names(prescribed, "prescribed")
        self.constraint = constrain
        self.state = tuple(name for name in self.inputs if name in self.outputs)
        self.drivers = tuple(name for name in self.inputs if name not in self.outputs)
        self.diagnostics = tuple(name for name in self.outputs if name not in self.inputs)
        # What `finetune` learned about the training data, as plain JSON data. `save` keeps it.
        self.record: dict[str, Any] = {}

        if not self.inputs or not self.outputs:
            raise ReRouteError(f"Expected at least one input and one output, found {self.extra_repr()}.")
        require_count(history, "history", most=MOST_HISTORY)
        self.require_drivers(self.next_step, "next_step")
        if not self.state and (self.next_step or self.prescribed):
            raise ReRouteError(
                "next_step and prescribed need an emulator with state, but this one is static."
            )

    @staticmethod
    def from_channels(
        net: nn.Module,
        inputs: Iterable[str],
        outputs: Iterable[str],
        mean: Statistics | None = None,
        std: Statistics | None = None,
        residual: bool = False,
        *,
        change_std: Statistics | None = None,
        history: int = 1,
        **step: Any,
    ) -> "Emulator":
        """Wrap a `(batch, channel, *space)` network, whose channels are in the order of the names.

        The network gets (x - mean) / std, and its output n becomes mean + std * n. With `residual`, a state
        becomes x + change_std * n instead, where `change_std` defaults to `std`. The statistics map names to
        numbers or arrays. With `history`, the channels hold all inputs at the oldest time first.
        Other keywords are those of `Emulator`.
        """
        inputs, outputs = _names(inputs, "inputs"), _names(outputs, "outputs")
        require_count(history, "history", most=MOST_HISTORY)
        module = Channels(net, inputs, outputs, mean, std, change_std, residual, history)
        return Emulator(module, inputs, outputs, history=history, **step)

    @property
    def lead(self) -> int:
        """How many steps the outputs are later than the inputs."""
        return 1 if self.state else 0

    def forward(
        self, fields: Fields, prescribed: Fields | None = None, carry: Fields | None = None
    ) -> Fields:
        """Predict, then constrain. `carry` is updated in place, and is empty at the first step."""
        return self.constrain(self.predict(fields), fields, prescribed or {}, {} if carry is None else carry)

    def predict(self, fields: Fields) -> Fields:
        """The learned part of the step."""
        given = self.select_inputs(fields)
        predicted = self.module(given)
        if not isinstance(predicted, Mapping):
            raise ReRouteError(
                f"Expected the module to return a dict of fields, found {type(predicted).__name__}. "
                "Wrap a network that takes and returns one tensor with Emulator.from_channels."
            )
        try:
            return {name: predicted[name] for name in self.outputs}
        except KeyError as missing:
            raise ReRouteError(f"Expected the module to return {missing}, found {list(predicted)}.") from None

    def constrain(self, predicted: Fields, before: Fields, prescribed: Fields, carry: Fields) -> Fields:
        """The known part of the step, such as conservation or a boundary.

        `before` holds the actual inputs, neither pinned nor perturbed, so a budget sees the real forcing.
        Tensors left in `carry`, with the batch axis first, come back at the next step.
        """
        if self.constraint is None:
            return predicted
        return {**predicted, **self.constraint(predicted, before, prescribed, carry)}

    def conform(self, data: Any) -> Any:
        """The data on this emulator's own grid and in its units, for one that knows them."""
        return data

    def check_range(self, driver: str, low: float, high: float) -> None:
        """Refuse values of a driver at which the step is not defined. Called before any step is taken."""

    def select_inputs(self, fields: Fields) -> Fields:
        """The inputs at every lag, and nothing else."""
        try:
            return {key: fields[key] for name in self.inputs for key in self.lags_of(name)}
        except KeyError as missing:
            raise ReRouteError(f"Expected the input {missing}, found {list(fields)}.") from None

    def lags_of(self, name: str) -> list[str]:
        return [lagged(name, lag) for lag in range(self.history)]

    def require_drivers(self, names: Iterable[str], where: str, also: Sequence[str] = ()) -> None:
        for name in names:
            if name not in self.drivers and name not in also:
                kind = "an output of the emulator" if name in self.outputs else "not an input of the emulator"
                raise ReRouteError(
                    f"{where} names {name!r}, which is {kind}. Expected one of its drivers: {list(self.drivers)}."
                )

    def state_dict(self, *args: Any, **keywords: Any) -> Any:
        """Without the `_metadata` entry of a nested neuraloperator model, which `load_state_dict` refuses."""
        entries = super().state_dict(*args, **keywords)
        entries.pop("_metadata", None)
        return entries

    def extra_repr(self) -> str:
        return f"inputs={list(self.inputs)}, outputs={list(self.outputs)}"


def require_emulator(model: object) -> None:
    if not isinstance(model, Emulator):
        raise ReRouteError(
            f"Expected an Emulator, found {type(model).__name__}. "
            "Wrap it with Emulator or Emulator.from_channels."
        )


def _names(names: Iterable[str], where: str) -> tuple[str, ...]:
    listed = (names,) if isinstance(names, str) else tuple(names)
    if len(set(listed)) < len(listed) or not all(isinstance(name, str) for name in listed):
        raise ReRouteError(f"Expected {where} to be distinct names, found {list(listed)}.")
    return listed
