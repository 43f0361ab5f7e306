"""Reroute the angle of attack in NeuralFoil, a network that someone else trained, through thin-airfoil theory.

NeuralFoil (P. Sharpe, MIT licence) gives the weights, and AeroSandbox the foils of the UIUC database. Its largest
network stands in for a wind tunnel, in which a few foils are measured. The emulator is its medium one.
"""

import json
import time
from importlib.resources import files
from pathlib import Path

import aerosandbox
import neuralfoil
import numpy as np
import torch
import xarray as xr
from torch import nn

import sci_reroute as rr

SHAPE = [*(f"{side}{i}" for side in ("upper", "lower") for i in range(8)), "leading_edge", "trailing_edge"]
INPUTS = [*SHAPE, "Re", "alpha"]
THIN_AIRFOIL = rr.Linear("alpha", {"CL": 2 * np.pi * np.pi / 180})  # 2 pi for each radian
RECIPES = {"1,000 updates, not held": {"updates": 1000, "lr": 3e-3, "hold": False}, "rerouted": {}}


class Lift(nn.Module):
    """NeuralFoil's lift in torch, with free transition: the mean over a foil and its mirror image."""

    def __init__(self, size="medium"):
        super().__init__()
        saved = np.load(files(neuralfoil) / "nn_weights_and_biases" / f"nn-{size}.npz")
        layers = [nn.Linear(*saved[f"net.{i}.weight"].shape[::-1]) for i in range(0, len(saved), 2)]
        self.net = nn.Sequential(*[part for layer in layers for part in (layer, nn.SiLU())][:-1])
        self.load_state_dict({key: torch.tensor(value) for key, value in saved.items()})

    def forward(self, fields):
        upper, lower, edges = torch.stack([fields[name] for name in SHAPE], 1).split(8, 1)
        angle, one = fields["alpha"].deg2rad()[:, None], torch.ones_like(upper[:, :1])
        flow = [angle.cos(), angle.sin() ** 2, (fields["Re"][:, None].log() - 12.5) / 3.5, 0 * one, one, one]

        def lift(sign, top, bottom):
            signed = [
                sign * top,
                sign * bottom,
                sign * edges[:, :1],
                50 * edges[:, 1:],
                sign * (2 * angle).sin(),
            ]
            return sign * self.net(torch.cat(signed + flow, 1))[:, 1] / 2

        return {"CL": (lift(1, upper, lower) + lift(-1, lower, upper)) / 2}


def tunnel(names, rows, rng, size="xxxlarge"):
    """`rows` measurements of each foil, in attached flow."""
    tables = []
    for name in names:
        shape = aerosandbox.Airfoil(name).normalize().to_kulfan_airfoil().kulfan_parameters
        flow = {"alpha": rng.uniform(-2, 6, rows), "Re": 10 ** rng.uniform(5.5, 6.5, rows)}
        lift = neuralfoil.get_aero_from_kulfan_parameters(shape, **flow, model_size=size)["CL"]
        parts = ("upper_weights", "lower_weights", "leading_edge_weight", "TE_thickness")
        weights = np.hstack([shape[part] for part in parts])
        tables.append(
            {name: np.full(rows, x) for name, x in zip(SHAPE, weights, strict=True)} | flow | {"CL": lift}
        )
    return xr.Dataset(
        {name: ("trajectory", np.concatenate([each[name] for each in tables])) for name in tables[0]}
    )


def foils(count, rng):
    """Conventional sections: from NACA, Eppler, Selig and Wortmann."""
    folder = files(aerosandbox) / "geometry/airfoil/airfoil_database"
    names = sorted(path.name[:-4] for path in folder.iterdir() if path.name.endswith(".dat"))
    return rng.choice(
        [name for name in names if name.startswith(("naca", "e2", "e3", "sd", "fx6"))], count, False
    )


def run(seed, measured=8):
    rng = np.random.default_rng(seed)
    names = foils(measured + 30, rng)
    data, same, other = (
        tunnel(names[:measured], 60, rng),
        tunnel(names[:measured], 30, rng),
        tunnel(names[measured:], 10, rng),
    )
    emulator = rr.Emulator(Lift(), INPUTS, ["CL"])

    def errors(model):
        return {
            key: rr.evaluate(model, each, progress=False)["CL"].item()
            for key, each in (("measured foils", same), ("other foils", other))
        }

    found = {"NeuralFoil": errors(emulator)}
    found["rerouted, before training"] = errors(
        rr.ReRouted(emulator, {"alpha": data.alpha.mean().item()}, THIN_AIRFOIL)
    )
    for name, options in RECIPES.items():
        model, began = rr.ReRouted(emulator, {"alpha": "auto"}, THIN_AIRFOIL), time.process_time()
        history = rr.finetune(model, data, seed=seed, progress=False, **options)
        found[name] = {"CPU seconds": time.process_time() - began, "updates": int(history.index[-1])}
        found[name] |= errors(model) | {"gain": model.gains["alpha"]}
    return found


if __name__ == "__main__":
    torch.set_num_threads(1)
    results = [run(seed) for seed in range(10, 15)]  # Not those that the defaults were developed on.
    path = Path(__file__).parents[1] / "benchmarks" / "results" / "airfoils.json"
    path.write_text(json.dumps(results, indent=1) + "\n")
    print(path.read_text())
