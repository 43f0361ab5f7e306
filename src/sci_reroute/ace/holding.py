"""Hold a rerouted network to what it did before, so that adapting it disturbs its climate less.

Most of a window's error is weather that no weights could foresee, and its gradient shakes the weights. The
network as it was, given the true CO2, makes a forecast without that noise. So each target y becomes
y + h (f - y), where f is that forecast from the same first state. For a squared loss this is the same as
weighting the data by 1 - h and the forecast by h.
"""

import copy
from dataclasses import dataclass

import torch

from sci_reroute.ace.disturbances import shift_of
from sci_reroute.ace.emulator import ace_of
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.fast import Precision, accelerate
from sci_reroute.trust.record import record_of

SHARE = 0.75


def can_hold(model: Emulator) -> bool:
    """One member's forecast is as noisy as the data, and a network that was adapted no longer reads CO2."""
    ace, skill = ace_of(model), (record_of(model) or {}).get("skill", {})
    return not (ace.stochastic or ace.settings.get("pinned") or (model.rerouted and "after" in skill))


@dataclass(frozen=True)
class Hold:
    former: Emulator

    @staticmethod
    def of(model: Emulator, device: torch.device, precision: Precision | None) -> "Hold":
        former = copy.deepcopy(model.backbone).requires_grad_(False).to(device)
        return Hold(former if precision is None else accelerate(former, precision))

    @torch.no_grad()
    def __call__(self, windows: Fields) -> Fields:
        """Over (window, time, lat, lon). Jitter's shifts stay in the targets, and the forecast sees none."""
        former, carry = self.former, dict[str, torch.Tensor]()
        shifted = [name for name in windows if shift_of(name) in windows]
        factual = windows | {name: windows[name] - windows[shift_of(name)] for name in shifted}
        held = {name: windows[name].clone() for name in former.outputs}
        state = {name: factual[name][:, 0] for name in former.state}
        for now in range(next(iter(windows.values())).shape[1] - 1):
            drivers = {name: factual[name][:, now + (name in former.next_step)] for name in former.drivers}
            prescribed = {name: factual[name][:, now + 1] for name in former.prescribed}
            forecast = former(state | drivers, prescribed, carry)
            state = {name: forecast[name] for name in former.state}
            for name, targets in held.items():
                targets[:, now + 1].add_(forecast[name] - factual[name][:, now + 1], alpha=SHARE)
        return windows | held
