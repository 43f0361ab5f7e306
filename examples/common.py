"""What the three examples share: running their job files, and scoring and drawing the simulated ones."""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import yaml
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import sci_reroute as rr
from sci_reroute.cli.app import app

COLOURS = {"truth": "#222222", "baseline": "#d55e00", "rerouted": "#0072b2", "regression": "#009e73"}
LABELS = {"truth": "Simulator", "baseline": "Baseline", "rerouted": "ReRoute", "regression": "Regression"}
NOISE = 0.02  # Of each variable's standard deviation.
QUICK_UPDATES = 40

Simulator = Callable[[xr.Dataset], xr.Dataset]


def make_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path(f"{name}-example"), help="the folder to write to")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="few data and updates, only to see that it runs")
    return parser


def claim(folder: Path) -> None:
    """An example replaces its own files, so it must not share a folder with anyone else's."""
    marker = folder / ".example"
    if folder.exists() and not marker.exists() and any(folder.iterdir()):
        raise SystemExit(f"Error: {folder} holds other files. Choose a new folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    marker.touch()


def write_csv(data: xr.Dataset, path: Path) -> None:
    """One row for each trajectory and time, with units in the header."""
    table = data.to_dataframe([dim for dim in ("trajectory", "time") if dim in data.dims]).reset_index()
    units = {
        name: values.attrs["units"] for name, values in data.variables.items() if "units" in values.attrs
    }
    table.rename(columns={name: f"{name} [{unit}]" for name, unit in units.items()}).to_csv(
        path, index=False, float_format="%.7g"
    )


def measure(truth: xr.Dataset, names: Sequence[str], rng: np.random.Generator) -> xr.Dataset:
    """The states as noisy instruments would give them."""
    measured = truth.copy(deep=True)
    for name in names:
        measured[name] += NOISE * float(truth[name].std()) * rng.standard_normal(truth[name].shape)
    return measured


def run_job(name: str, arguments: Any) -> dict[str, rr.Emulator]:
    """`reroute run` on the example's job file, and the two models that it trains."""
    text = Path(__file__).with_name(f"{name}.yaml").read_text()
    if arguments.seed or arguments.quick:
        job = yaml.safe_load(text)
        job["training"] = job.get("training", {}) | {"seed": arguments.seed}
        if arguments.quick:
            job["training"] |= {
                "updates": QUICK_UPDATES,
                "horizon": min(3, job["training"].get("horizon", 1)),
            }
            job["emulator"]["pretraining"] = {"updates": QUICK_UPDATES}
            job["queries"] = dict(list(job["queries"].items())[: 1 if name == "solar" else 0])
        text = yaml.safe_dump(job, sort_keys=False)
    (arguments.out / "job.yaml").write_text(text)
    app(["run", str(arguments.out / "job.yaml")], standalone_mode=False)
    return {arm: rr.load(arguments.out / "job-run" / "models" / arm) for arm in ("baseline", "rerouted")}


def score(
    models: dict[str, rr.Emulator],
    simulate: Simulator,
    factual: xr.Dataset,
    queries: Sequence[dict[str, float]],
    scored: Sequence[str],
) -> dict[str, Any]:
    """Root mean square errors of whole rollouts, as shares of each variable's standard deviation."""
    truths = [simulate(intervene(factual, do)) for do in queries]
    spread = factual[list(scored)].std()

    def errors(pairs: Sequence[tuple[xr.Dataset, xr.Dataset]]) -> dict[str, float]:
        squares = {
            name: np.mean(
                [float((((ours[name] - true[name]) / spread[name]) ** 2).mean()) for ours, true in pairs]
            )
            for name in scored
        }
        squares["all"] = np.mean(list(squares.values()))
        return {name: round(float(np.sqrt(square)), 5) for name, square in squares.items()}

    scores: dict[str, Any] = {"factual": {}, "counterfactual": {}}
    for arm, model in models.items():
        answers = [rr.what_if(model, factual, do) for do in queries]
        scores["factual"][arm] = errors([(answers[0].factual, factual)])
        scores["counterfactual"][arm] = errors(
            [(a.counterfactual, b) for a, b in zip(answers, truths, strict=True)]
        )
    return scores | {"gains": models["rerouted"].gains}


def intervene(data: xr.Dataset, do: dict[str, float]) -> xr.Dataset:
    return data.assign({name: xr.full_like(data[name], value) for name, value in do.items()})


def draw_design(axes: Axes, training: xr.Dataset, x: str, y: str, asked: Sequence[xr.Dataset]) -> None:
    axes.scatter(training[x], training[y], s=6, color="#999999", label="Training data")
    axes.scatter(
        *([each[name].item() for each in asked] for name in (x, y)),
        marker="*",
        s=120,
        color="#222222",
        label="What-if",
    )
    correlation = float(xr.corr(training[x], training[y]))
    axes.set(xlabel=label(training[x]), ylabel=label(training[y]), title=f"Drivers, r = {correlation:.4f}")
    axes.legend(frameon=False)


def draw_effect(
    axes: Axes,
    models: dict[str, rr.Emulator],
    simulate: Simulator,
    case: xr.Dataset,
    do: dict[str, float],
    name: str,
) -> None:
    effects = {"truth": simulate(intervene(case, do))[name] - case[name]}
    effects |= {arm: rr.what_if(model, case, do).effect[name] for arm, model in models.items()}
    for arm, effect in effects.items():
        style = {"linewidth": 5, "alpha": 0.3} if arm == "truth" else {}
        axes.plot(case["time"], effect.squeeze(), color=COLOURS[arm], label=LABELS[arm], **style)
    ((driver, value),) = do.items()
    title = f"{driver}: {case[driver].item():.2g} to {value:g}"
    axes.set(xlabel=label(case["time"]), ylabel=f"effect on {label(case[name])}", title=title)


def label(values: xr.DataArray) -> str:
    return f"{values.name} [{values.attrs['units']}]" if "units" in values.attrs else str(values.name)


def finish(name: str, arguments: Any, scores: dict[str, Any], figure: Figure) -> dict[str, Any]:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(arguments.out / f"example-{name}.png", dpi=110)
    scores = {"seed": arguments.seed, **scores, "cpu_seconds": round(time.process_time())}
    (arguments.out / "scores.json").write_text(json.dumps(scores, indent=1))
    print(f"\nScores and a picture are in {arguments.out}.")
    return scores


def print_errors(scores: dict[str, Any]) -> None:
    print("\nError against the simulator, as a share of each variable's standard deviation:")
    for kind in ("factual", "counterfactual"):
        baseline, rerouted = (scores[kind][arm]["all"] for arm in ("baseline", "rerouted"))
        print(f"  {kind}: baseline {baseline:.4f}, ReRoute {rerouted:.4f} ({rerouted / baseline - 1:+.0%})")
