"""An emulator: a torch module that takes named fields one step forward."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from sci_reroute.core.bounds import Bounds, checked_bounds, clip
from sci_reroute.core.channels import Channels, Statistics, channels_of
from sci_reroute.core.correction import Posterior
from sci_reroute.core.family import Family
from sci_reroute.core.fields import Constants, Fields, lagged, past_of
from sci_reroute.core.filters import MOST_PAST
from sci_reroute.core.foreign import Corrected, Estimated, Foreign
from sci_reroute.core.formula import Between
from sci_reroute.core.memory import AGE, Memory
from sci_reroute.core.modules import call_in_double
from sci_reroute.core.pathways import Pathway
from sci_reroute.core.record import Record
from sci_reroute.errors import ReRouteError, require_count

MOST_HISTORY = 1000
# Where a variable is this many times larger than its changes, float32 keeps under five digits of them.
LARGEST_OFFSET = 300

Constraint = Callable[[Fields, Fields, Fields, Fields], Fields]


class Emulator(nn.Module):
    """One step from the inputs at t to the outputs at t+1, in physical units.

    A name in both `inputs` and `outputs` is *state*, and is fed back. An input alone is a *driver*, and an
    output alone a *diagnostic*. With no state the emulator is static: inputs and outputs share their time.

    Args:
        module: maps fields to fields. A bound method of a torch module is trained with that module.
        history: how many of the latest inputs `module` gets. Earlier ones are named "u[t-1]", "u[t-2]"...
        next_step: drivers that are read at t+1 instead of t.
        prescribed: variables whose values at t+1 are read from the data and given to `constrain`.
        constrain: `(predicted, before, prescribed, carry) -> outputs`, the second part of the step.
        bounds: `(low, high)` limits that an output keeps, with None for no limit.
        recurrent: the module is `(fields, memory) -> (outputs, memory)`. Memory is None at first, and then
            any nest of tensors whose first axis is the batch.
        warm_up: a recurrent module is first fed this many measured steps, so a rollout starts after them.

    Attributes:
        rerouted: the drivers that act through a pathway. Here there are none, so `pinned` holds no reference
            and `gains` no factor.
        posterior: what `finetune` added to the pathway, and the doubt that is left.
        past: for each input that the step remembers beyond its `history`, how many steps back.
        input_keys: all the fields that the step takes.

    Examples:
        >>> import sci_reroute as rr, torch
        >>> def step(now):
        ...     return {"level": 0.5 * now["level"] + now["inflow"]}
        >>> tank = rr.Emulator(step, inputs=["level", "inflow"], outputs=["level"])
        >>> tank.state, tank.drivers
        (('level',), ('inflow',))
        >>> tank({"level": torch.tensor([4.0]), "inflow": torch.tensor([1.0])})
        {'level': tensor([3.])}
    """

    family: Family | None = None

    def __init__(
        self,
        module: Callable[..., Any],
        inputs: Iterable[str],
        outputs: Iterable[str],
        *,
        history: int = 1,
        next_step: Iterable[str] = (),
        prescribed: Iterable[str] = (),
        constrain: Constraint | None = None,
        bounds: Bounds | None = None,
        recurrent: bool = False,
        warm_up: int = 0,
    ) -> None:
        super().__init__()
        self.module = module
        # As a child, its weights are trained, moved and saved.
        self.owner = owner if isinstance(owner := getattr(module, "__self__", None), nn.Module) else None
        self.inputs = _names(inputs, "inputs")
        self.outputs = _names(outputs, "outputs")
        self.history = history
        self.next_step = _names(next_step, "next_step")
        self.prescribed = _names(prescribed, "prescribed")
        self.constraint = constrain
        self.state = tuple(name for name in self.inputs if name in self.outputs)
        self.drivers = tuple(name for name in self.inputs if name not in self.outputs)
        self.diagnostics = tuple(name for name in self.outputs if name not in self.inputs)
        self.bounds = checked_bounds({} if bounds is None else bounds, self.outputs)
        self.recurrent, self.warm_up = recurrent, warm_up
        self.memory = Memory(self.inputs, history, warm_up) if recurrent else None
        self.rerouted: tuple[str, ...] = ()
        self.pinned = Constants({})
        self.entry = "output"
        self.gains: dict[str, float] = {}
        self.pathway: Pathway | None = None
        self.posterior = Posterior()
        self.past: dict[str, int] = {}
        self.record = Record()

        if not self.inputs or not self.outputs:
            raise ReRouteError(f"Expected at least one input and one output, found {self.extra_repr()}.")
        require_count(history, "history", most=MOST_HISTORY)
        require_count(warm_up, "warm_up", least=0, most=MOST_PAST)
        if warm_up and not recurrent:
            raise ReRouteError("warm_up fills a module's memory, so it needs recurrent=True.")
        self.input_keys = tuple(key for name in self.inputs for key in self.lags_of(name))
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

        Examples:
            >>> import sci_reroute as rr, torch
            >>> net = torch.nn.Conv1d(2, 1, kernel_size=3, padding=1)
            >>> emulator = rr.Emulator.from_channels(net, ["u", "D"], ["u"], std={"u": 2.0, "D": 0.01}, residual=True)
            >>> emulator({"u": torch.zeros(5, 64), "D": torch.zeros(5, 1)})["u"].shape
            torch.Size([5, 64])
        """
        inputs, outputs = _names(inputs, "inputs"), _names(outputs, "outputs")
        require_count(history, "history", most=MOST_HISTORY)
        module = Channels(net, inputs, outputs, mean, std, change_std, residual, history)
        return Emulator(module, inputs, outputs, history=history, **step)

    @staticmethod
    def from_function(
        function: Callable[[dict[str, Any]], Mapping[str, Any]],
        inputs: Iterable[str],
        outputs: Iterable[str],
        **step: Any,
    ) -> "Emulator":
        """Wrap a function from a dict of NumPy arrays, each `(batch, *space)`, to another: ONNX, JAX, Fortran.

        It stays frozen, and `finetune` trains a small correction beside it. Keywords are those of `Emulator`.

        Examples:
            >>> import sci_reroute as rr, torch
            >>> decay = rr.Emulator.from_function(lambda fields: {"x": 0.5 * fields["x"]}, ["x"], ["x"])
            >>> decay({"x": torch.tensor([4.0])})
            {'x': tensor([2.])}
        """
        inputs, outputs = _names(inputs, "inputs"), _names(outputs, "outputs")
        keys = list(channels_of(inputs, step.get("history", 1)))
        return Emulator(Corrected(function, keys, outputs), inputs, outputs, **step)

    @staticmethod
    def from_estimator(
        estimator: Any, inputs: Iterable[str], outputs: Iterable[str], residual: bool = False, **step: Any
    ) -> "Emulator":
        """Wrap anything with scikit-learn's `fit` and `predict`, fitted or not. `finetune` refits a clone.

        Its columns are in the order of the names, and each cell of a field is a row. With `residual` it predicts
        a state's change, which suits trees. Other keywords are those of `Emulator`.

        Examples:
            >>> import sci_reroute as rr, torch
            >>> from sklearn.linear_model import LinearRegression
            >>> doubling = rr.Emulator.from_estimator(LinearRegression().fit([[0], [1]], [0, 2]), ["s"], ["y"])
            >>> doubling({"s": torch.tensor([4.0])})
            {'y': tensor([8.])}
        """
        inputs, outputs = _names(inputs, "inputs"), _names(outputs, "outputs")
        keys = list(channels_of(inputs, step.get("history", 1)))
        changed = [name for name in outputs if residual and name in inputs]
        return Emulator(Estimated(estimator, keys, outputs, changed), inputs, outputs, **step)

    @property
    def backbone(self) -> "Emulator":
        """The emulator that this one reroutes, or else this one."""
        return self

    @property
    def original(self) -> "Emulator":
        """The emulator under all rerouting."""
        return self

    @property
    def reference(self) -> dict[str, Any]:
        return {}

    @property
    def origin(self) -> int:
        """How many times of the data lie before that of the first step."""
        return self.history - 1 + self.original.warm_up

    @property
    def ranges(self) -> dict[str, Between]:
        """The pathway's coefficients that are known only roughly."""
        return {}

    @property
    def quantiles(self) -> list[float]:
        """The z of each of `ranges`. See `Between.at`."""
        return [quantile.item() for quantile in self._quantiles()]

    @quantiles.setter
    def quantiles(self, values: Sequence[float]) -> None:
        for quantile, value in zip(self._quantiles(), values, strict=True):
            quantile.data.fill_(value)

    def _quantiles(self) -> list[Tensor]:
        return []

    @property
    def lead(self) -> int:
        """How many steps the outputs are later than the inputs."""
        return 1 if self.state else 0

    def forward(
        self, fields: Fields, prescribed: Fields | None = None, carry: Fields | None = None
    ) -> Fields:
        """Predict, then constrain. `carry` is updated in place, and is empty at the first step."""
        carry = {} if carry is None else carry
        return self.constrain(self.predict(fields, carry), fields, prescribed or {}, carry)

    def predict(self, fields: Fields, carry: Fields | None = None) -> Fields:
        """The learned part of the step. A recurrent module's memory is kept in `carry`."""
        given = self.select_inputs(fields)
        if self.memory is None:
            predicted = self._call(given)
        else:
            predicted = self.memory.step(self._call, given, fields, {} if carry is None else carry)
        if not isinstance(predicted, Mapping):
            raise ReRouteError(
                f"Expected the module to return a dict of fields, found {type(predicted).__name__}. "
                "Wrap a network that takes and returns one tensor with Emulator.from_channels."
            )
        try:
            return {name: predicted[name] for name in self.outputs}
        except KeyError as missing:
            raise ReRouteError(f"Expected the module to return {missing}, found {list(predicted)}.") from None

    def predict_with(self, fields: Fields, increments: Fields, carry: Fields | None = None) -> Fields:
        """The prediction with these increments in place of the pathway's. Here there is nowhere for them to enter."""
        return self.predict(fields, carry)

    def _call(self, fields: Fields, *memory: Any) -> Any:
        module = self.module
        if isinstance(module, Channels | Foreign) or fields[self.inputs[0]].dtype != torch.float64:
            return module(fields, *memory)
        return call_in_double(module, module if self.owner is None else self.owner, fields, *memory)

    def constrain(self, predicted: Fields, before: Fields, prescribed: Fields, carry: Fields) -> Fields:
        """The known part of the step, such as conservation or a boundary.

        `before` holds the actual inputs, neither pinned nor perturbed, so a budget sees the real forcing.
        Tensors left in `carry`, with the batch axis first, come back at the next step.
        """
        if self.constraint is not None:
            predicted = {**predicted, **self.constraint(predicted, before, prescribed, carry)}
        if self.bounds:
            predicted = predicted | {name: clip(predicted[name], *ends) for name, ends in self.bounds.items()}
        return predicted

    def pathway_at(self, fields: Fields, only: str | None = None) -> Fields:
        """The increments of the pathway as written. Here there are none."""
        return {}

    def at_reference(self, fields: Fields) -> Fields:
        """`fields`, with each rerouted driver at its reference at all times."""
        return fields

    def trying_references(self) -> AbstractContextManager[None]:
        """A reference that is "auto" is so again afterwards, whatever it is set to meanwhile."""
        return nullcontext()

    def increments(self, fields: Fields) -> Fields:
        """The increments that the step uses. Here there are none."""
        return {}

    def reference_like(self, fields: Fields) -> Fields:
        return {}

    def pin(self, fields: Fields, values: Fields) -> Fields:
        """`fields`, in which each driver in `values` has had that value at all times."""
        pinned = fields | values
        for name, value in values.items() if self.history > 1 or self.past or AGE in fields else ():
            pinned.update((key, value) for key in self.lags_of(name) if key in fields)
            if (key := past_of(name)) in fields:
                pinned[key] = value[:, None].expand(-1, fields[key].shape[1], *value.shape[1:])
        return pinned

    def check(self, fields: Fields) -> None:
        """Refuse inputs that the step does not fit. Called before any step is taken."""

    def fill_for(self, name: str) -> Tensor | None:
        """What the module gets in cells where a variable is never known: its mean, or 0. None refuses them."""
        if isinstance(self.module, Channels) and name in self.module.mean.keys:
            return self.module.mean[name]
        return torch.zeros(())

    def needs_double(self, double_data: bool, has_offset: Callable[[], bool]) -> bool:
        """Whether fields must be float64 although the weights are float32.

        Args:
            has_offset: finds whether some variable in the data is far larger than its spread.
        """
        if isinstance(self.module, Channels) and self.module.centred:  # Then it costs next to nothing.
            return double_data or self.module.offset() > LARGEST_OFFSET
        return double_data if isinstance(self.module, Foreign) else has_offset()

    def conform(self, data: Any) -> Any:
        """The data on this emulator's own grid and in its units, for one that knows them."""
        return data

    def check_range(self, driver: str, low: float, high: float) -> None:
        """Refuse values of a driver at which the step is not defined. Called before any step is taken."""

    def select_inputs(self, fields: Fields) -> Fields:
        """The inputs at every lag, and nothing else."""
        try:
            return {key: fields[key] for key in self.input_keys}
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
