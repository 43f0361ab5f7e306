"""Chooses `reference="auto"` from the training data."""

import numpy as np
import torch

from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.core.rerouted import AUTO
from sci_reroute.data.windows import Windows
from sci_reroute.engine.preflight import tile_rows

SAMPLES = 64
NEGLIGIBLE_GROWTH = 1e-3  # per step


@torch.no_grad()
def choose_reference(model: Emulator, windows: Windows, device: torch.device) -> None:
    """Each "auto" driver is pinned at its mean, where the pretrained backbone is at its best, unless the
    pathway would then amplify noise in the state and one end of the driver's range would not.

    Diffusion shows why. Below its reference the pathway runs diffusion backwards, which grows the fine
    scales that a spectral network passes through untouched, until a long rollout blows up.
    """
    undecided = [name for name, value in model.reference.items() if isinstance(value, str) and value == AUTO]
    if not undecided:
        return
    for name in undecided:
        model.pinned[name] = torch.tensor(windows.surveys[name].mean, dtype=torch.float64)
    sample = windows.sample(min(SAMPLES, 4 * tile_rows(windows.data, device)))
    fields = sample.batch(slice(None), device).first_inputs()
    model.check(fields)
    rng = np.random.default_rng(0)
    # Equal in units of each variable's spread, and small enough for the pathway to be linear.
    spreads = {name: 1e-2 * (windows.surveys[name].std or 1) for name in model.state}
    noise = {
        name: torch.from_numpy(rng.standard_normal(fields[name].shape)).to(fields[name]) for name in spreads
    }
    for name in undecided if model.state and model.entry != "scale" else []:
        found = windows.surveys[name]
        growths = {}
        for candidate in (found.mean, found.low, found.high):
            model.pinned[name] = torch.tensor(candidate, dtype=torch.float64)
            growths[candidate] = _growth(model, fields, noise, spreads)
        calmest = min(growths, key=growths.__getitem__)
        helps = growths[found.mean] > NEGLIGIBLE_GROWTH and growths[calmest] < growths[found.mean] / 2
        model.pinned[name] = torch.tensor(calmest if helps else found.mean, dtype=torch.float64)


def _growth(model: Emulator, fields: Fields, noise: Fields, spreads: dict[str, float]) -> float:
    """The largest |d + G(x + d) - G(x)| / |d| - 1 over the samples, for white noise d."""
    calm = model.pathway_at(fields)
    shaken = model.pathway_at(fields | {name: fields[name] + spreads[name] * noise[name] for name in noise})
    before, after = [], []
    for name, added in noise.items():
        passed_on = added + (shaken[name] - calm[name]) / spreads[name] if name in calm else added
        before.append(added.reshape(len(added), -1))
        after.append(passed_on.reshape(len(added), -1))
    return (torch.cat(after, 1).norm(dim=1) / torch.cat(before, 1).norm(dim=1)).max().item() - 1
