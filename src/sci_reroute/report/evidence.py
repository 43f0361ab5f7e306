"""The evidence behind a verdict: where the query lies among the training data, and factual skill."""

import numpy as np

from sci_reroute.data.aggregates import Cells
from sci_reroute.report.drawing import COVERED, QUERY, Picture, new_axes, picture, with_units
from sci_reroute.trust.assessment import Assessment

MOST_DRIVERS = 4
STAGES = {"pretrained": "Pretrained", "before": "Before fine-tuning", "after": "After fine-tuning"}


def support_pictures(assessment: Assessment) -> list[Picture]:
    pictures = []
    for name, found in list(assessment.drivers.items())[:MOST_DRIVERS]:
        if not (found.picture and found.picture["query"]):
            continue
        cells, query = Cells(**found.picture["cells"]), np.array(found.picture["query"])
        axes, label = new_axes(), with_units(cells.labels[0], found.units)
        asked = "your question" if assessment.queried else "this run"
        if len(cells.labels) == 1:
            axes.plot(
                found.trained or [],
                [1, 1],
                color=COVERED,
                linewidth=14,
                solid_capstyle="butt",
                label="training data",
            )
            axes.plot(found.asked, [0, 0], "D-", color=QUERY, label=asked)
            axes.set(xlabel=label, yticks=[], ylim=(-1, 2))
            caption = f"The range of {name} in the training data, and in {asked}."
        else:
            angles = np.linspace(0, 2 * np.pi, 48)
            # A disc's edge is at the square root of 2 times its root mean square radius.
            outline = 2**0.5 * np.stack([np.cos(angles), np.sin(angles)], axis=1) @ cells.colouring
            low, high = found.trained if cells.labels[0] == name and found.trained else (-np.inf, np.inf)
            for index, (mean, radius) in enumerate(zip(cells.means, cells.radii, strict=True)):
                y, x = (mean + radius * outline).T
                inside = (low <= y) & (y <= high)
                axes.fill(
                    x[inside], y[inside], color=COVERED, linewidth=3, label=None if index else "training data"
                )
            axes.scatter(query[:, 1], query[:, 0], s=20, color=QUERY, marker="D", linewidths=0, label=asked)
            axes.set(xlabel=with_units(cells.labels[1], found.picture["units"]), ylabel=label)
            caption = (
                f"{name} against {cells.labels[1]}. Each patch covers five or more rows of the training data, "
                "and each diamond is an average of nearby rows too."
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
