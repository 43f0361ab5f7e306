"""Two things that fme's trainer lacks: the SOAP optimiser, and more weight on the zonal mean."""

import dataclasses
import math
from typing import Any, TypeVar

from fme.core.loss import StepLoss, StepLossConfig
from fme.core.optimization import Optimization, OptimizationConfig
from torch import Tensor, nn

from sci_reroute.engine.soap import Soap

UPDATES_BETWEEN_BASES = 40  # An SFNO's are large, and slow to turn.

Config = TypeVar("Config")


def recast(config: Any, kind: type[Config], **more: Any) -> Config:
    """One of fme's settings as a subclass of its own class."""
    return kind(**{field.name: getattr(config, field.name) for field in dataclasses.fields(config)}, **more)


@dataclasses.dataclass
class ZonalLossConfig(StepLossConfig):
    """Stretches each field's zonal mean before the loss, so that a squared error e^2 gains weight * mean(e)^2.

    Weather dominates the error at a point, but a long run's climate depends on the small zonal-mean error.
    """

    zonal_weight: float = 0.0

    def build(self, *arguments: Any, **keywords: Any) -> StepLoss:
        built = super().build(*arguments, **keywords)
        stretch = math.sqrt(1 + self.zonal_weight) - 1

        def stretched(_: nn.Module, fields: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return tuple(field.add(field.mean(-1, keepdim=True), alpha=stretch) for field in fields)

        built.loss.loss.register_forward_pre_hook(stretched)
        return built


@dataclasses.dataclass
class SoapConfig(OptimizationConfig):
    def build(self, modules: nn.ModuleList, max_epochs: int) -> Optimization:
        built = super().build(modules, max_epochs)
        trained = [weight for weight in modules.parameters() if weight.requires_grad]
        built.optimizer = Soap(trained, self.lr, between_bases=UPDATES_BETWEEN_BASES)
        built.scheduler = self.scheduler.build(built.optimizer, max_epochs)
        return built
