"""Two things that fme's trainer lacks: the SOAP optimiser, and weights on cells and zonal means."""

import dataclasses
import math
from typing import Any

import torch
from fme.core.device import get_device
from fme.core.loss import StepLoss, StepLossConfig
from fme.core.optimization import Optimization, OptimizationConfig
from torch import nn

from sci_reroute.engine.soap import Soap
from sci_reroute.errors import ReRouteError

UPDATES_BETWEEN_BASES = 40  # An SFNO's are large, and slow to turn.
DEGREES = {"MSE": 2, "L1": 1, "EnsembleLoss": 1}  # The power of the error in each loss.


def recast[Config](config: Any, kind: type[Config], **more: Any) -> Config:
    """One of fme's settings as a subclass of its own class."""
    return kind(**{field.name: getattr(config, field.name) for field in dataclasses.fields(config)}, **more)


@dataclasses.dataclass
class WeightedLossConfig(StepLossConfig):
    """fme's loss, on fields that are first stretched, so that it weights their cells and zonal means.

    Args:
        zonal_weight: a squared error e^2 gains this many times mean(e)^2 over its latitude. Weather dominates
            the error at a point, but a long run's climate depends on the small zonal-mean error.
        cell_weights: (lat, lon) as nested lists, with a mean of one.
    """

    zonal_weight: float = 0.0
    cell_weights: list[list[float]] | None = None

    def build(self, *arguments: Any, **keywords: Any) -> StepLoss:
        built = super().build(*arguments, **keywords)
        inner, stretch = built.loss.loss, math.sqrt(1 + self.zonal_weight) - 1
        if stretch:
            inner.register_forward_pre_hook(
                lambda _, fields: tuple(
                    each.add(each.mean(-1, keepdim=True), alpha=stretch) for each in fields
                )
            )
        if self.cell_weights is not None and self.type != "AreaWeightedMSE":
            if self.type not in DEGREES or self.global_mean_type is not None:
                raise ReRouteError(
                    f"Expected a plain loss among {list(DEGREES)} to weight cells in, found {self.type!r}."
                )
            scale = torch.tensor(self.cell_weights, device=get_device()) ** (1 / DEGREES[self.type])
            # The energy score of an ensemble is taken of spherical harmonics, which weight by area already.
            pointwise = getattr(inner, "crps_loss", inner)
            pointwise.register_forward_pre_hook(lambda _, fields: tuple(each * scale for each in fields))
        return built


@dataclasses.dataclass
class SoapConfig(OptimizationConfig):
    def build(self, modules: nn.ModuleList, max_epochs: int) -> Optimization:
        built = super().build(modules, max_epochs)
        trained = [weight for weight in modules.parameters() if weight.requires_grad]
        built.optimizer = Soap(trained, self.lr, between_bases=UPDATES_BETWEEN_BASES)
        built.scheduler = self.scheduler.build(built.optimizer, max_epochs)
        return built
