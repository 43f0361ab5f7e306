"""The step type "reroute", which runs a `ReRouted` model inside fme's trainer, inference and evaluator.

Importing this registers it.
"""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from typing import Any

from fme.core.corrector.state import CorrectorState
from fme.core.dataset_info import DatasetInfo
from fme.core.device import get_device
from fme.core.step.args import StepArgs
from fme.core.step.output import StepOutput
from fme.core.step.single_module import SingleModuleStep, SingleModuleStepConfig
from fme.core.step.step import StepSelector
from fme.core.stepper_state import StepperState
from torch import Tensor, nn

import sci_reroute.climate.co2
import sci_reroute.core.formula  # noqa: F401
from sci_reroute.ace.emulator import AceEmulator, ace_of
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.pathways import BuiltIn
from sci_reroute.core.rerouted import AUTO, ReRouted
from sci_reroute.errors import ReRouteError
from sci_reroute.fast import Precision, accelerate

STEP_TYPE = "reroute"


@StepSelector.register(STEP_TYPE)
@dataclasses.dataclass
class ReRouteStepConfig(SingleModuleStepConfig):
    """A `single_module` step, whose weights keep their names.

    Args:
        rerouting: the reference, pathway, gains and entry as JSON, or None for the step as it was.
        precision: for `accelerate`, or None.
    """

    rerouting: str | None = None
    precision: Precision | None = "default"

    def get_step(
        self, dataset_info: DatasetInfo, init_weights: Callable[[list[nn.Module]], None]
    ) -> "ReRouteStep":
        self.load()
        corrector = self.corrector.get_corrector(dataset_info)
        normalizer = self.normalization.get_network_normalizer(sorted({*self.in_names, *self.out_names}))
        step = ReRouteStep(self, dataset_info, corrector, normalizer, init_weights)
        step.emulator = self.emulator(dataset_info, None).to(get_device())
        ace_of(step.emulator).corrector = corrector  # The one that fme's schedule switches on and off.
        if self.precision is not None:
            # The faster network shares its parameters, so DistributedDataParallel need not know.
            wrapper = step.module.torch_module
            wrapper.module = accelerate(wrapper.module, self.precision)
        return step

    def emulator(self, dataset_info: DatasetInfo, net: Callable[[Tensor], Tensor] | None) -> Emulator:
        fields = dataclasses.fields(SingleModuleStepConfig)
        plain = SingleModuleStepConfig(**{field.name: getattr(self, field.name) for field in fields})
        model: Emulator = AceEmulator(plain, dataset_info)
        if self.rerouting is not None:
            saved = json.loads(self.rerouting)
            model = ReRouted(model, saved["reference"], BuiltIn.from_dict(saved["pathway"]), saved["entry"])
            model.gains = {name: float(gain) for name, gain in saved["gains"].items()}
            model.posterior.restore(saved.get("posterior", {}))
            model.quantiles = saved.get("quantiles", model.quantiles)
        ace_of(model).module.net = net
        return model


class ReRouteStep(SingleModuleStep):
    emulator: Emulator

    def step(self, args: StepArgs, wrapper: Callable[[nn.Module], nn.Module] = lambda x: x) -> StepOutput:
        ace = ace_of(self.emulator)
        ace.module.net = self.module.wrap_module(wrapper)
        state = args.stepper_state or StepperState()
        if state.corrector_state is None and ace.co2 is not None:  # The first step of a rollout.
            co2 = args.input[ace.co2]
            self.emulator.check_range(ace.co2, co2.min().item(), co2.max().item())
        carry = state.corrector_state.to_state_dict() if state.corrector_state else {}
        outputs = self.emulator(dict(args.input), dict(args.next_step_input_data), carry)
        state = dataclasses.replace(state, corrector_state=CorrectorState.from_state_dict(carry))
        return StepOutput(outputs, state)


def step_of(model: Emulator, precision: Precision | None = "default") -> dict[str, Any]:
    """The `step` entry of an fme stepper that computes what `model` does."""
    config = dataclasses.asdict(ace_of(model).config)
    return {"type": STEP_TYPE, "config": config | {"rerouting": _describe(model), "precision": precision}}


def is_storable(model: Emulator) -> bool:
    try:
        step_of(model)
    except ReRouteError:
        return False
    return True


def hash_rerouting(model: Emulator) -> str:
    return hashlib.sha256(str(_describe(model)).encode()).hexdigest()


def _describe(model: Emulator) -> str | None:
    if not model.rerouted:
        return None
    if model.past:
        raise ReRouteError("fme's step has no memory, so its pathway cannot use delay or smooth.")
    if not isinstance(model.pathway, BuiltIn):
        raise ReRouteError(
            "An ACE checkpoint stores its pathway as data. Expected a built-in one, such as rr.Table or "
            f"rr.LogRatio, found {model.pathway!r:.60}."
        )
    if any(value is AUTO for value in model.reference.values()):
        raise ReRouteError('Expected a number for the reference of an ACE model, found "auto".')
    reference = {name: model.pinned[name].tolist() for name in model.rerouted}
    facts = {"reference": reference, "gains": model.gains, "entry": model.entry}
    fitted = {"posterior": model.posterior.to_dict(), "quantiles": model.quantiles}
    facts |= {key: value for key, value in fitted.items() if value}
    return json.dumps(facts | {"pathway": model.pathway.to_dict()})
