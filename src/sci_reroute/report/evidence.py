"""The evidence behind a verdict: where the query lies among the training data, and factual skill."""

import numpy as np

from sci_reroute.report.drawing import DATA, QUERY, Picture, new_axes, picture, with_units
from sci_reroute.trust.assessment import Assessment

MOST_DRIVERS = 4
STAGES = {"pretrained": "Pretrained", "before": "Before fine-tuning", "after": "After fine-tuning"}


def support_pictures(assessment: Assessment) -> list[Picture]:
    pictures = []
    for name, found in list(assessment.drivers.items())[:MOST_DRIVERS]:
        if (points := found.picture) is None:
            continue
        axes, label = new_axes(), with_units(points["label"], found.units)
        asked = "query" if assessment.queried else "this run"
        if points["against"] == points["label"]:
            axes.hist(points["training"][1], bins=24, color=DATA, label="training data")
            axes.plot(
                points["query"][1],
                np.zeros(len(points["query"][1])),
                "D",
                color=QUERY,
                clip_on=False,
                label=asked,
            )
            axes.set(xlabel=label, ylabel="sampled steps")
            caption = f"{name} in the training data and in the query."
        else:
            (x, y), (query_x, query_y) = points["training"], points["query"]
            axes.scatter(x, y, s=14, color=DATA, alpha=0.7, linewidths=0, label="training data")
            axes.scatter(query_x, query_y, s=20, color=QUERY, marker="D", linewidths=0, label=asked)
            axes.set(xlabel=with_units(points["against"], points["units"]), ylabel=label)
            caption = (
                f"{name} against {points['against']}, in a sample of the training data and in the query."
            )
        axes.locator_params(axis="x", nbins=5)  # Long labels, such as 0.0125, would touch.
        axes.figure.legend(loc="outside upper center", ncols=2)
        pictures.append(picture(axes.figure, caption))
    return pictures


def skill_table(assessment: Assessment, units: dict[str, str]) -> tuple[list[str], list[list[str]]]:
    """Its header and rows."""
    stages = [stage for stage in STAGES if assessment.skill.get(stage)]
    names = dict.fromkeys(name for stage in stages for name in assessment.skill[stage])
    rows = [
        [f"{name} ({units[name]})" if units.get(name) else name]
        + [f"{assessment.skill[stage].get(name, np.nan):.3g}" for stage in stages]
        for name in names
    ]
    return ["Variable", *(STAGES[stage] for stage in stages)], rows
