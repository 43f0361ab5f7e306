"""Each command's result, in words."""

import shlex
from typing import Any


def as_text(lines: list[str]) -> str:
    """Names come from other people's files, and must not be able to steer the terminal."""
    return "".join(sign if sign.isprintable() or sign == "\n" else "?" for sign in "\n".join(lines))


def initialised(result: dict[str, Any]) -> list[str]:
    return [
        "Read the data as follows. To read them otherwise, give --read KEY=VALUE.",
        *(f"  {line}" for line in result["read"]),
        f"Wrote {result['job']}, to predict {', '.join(result['outputs'])} and ask about {result['driver']}.",
        f"Correct those guesses and fill in the pathway, then: reroute check {shlex.quote(result['job'])}",
    ]


def checked(result: dict[str, Any]) -> list[str]:
    lines = ["Data: " + ", ".join(f"{size:,} along {dim}" for dim, size in result["sizes"].items())]
    lines += [
        f"{role.title()}: {', '.join(result[role])}"
        for role in ("state", "drivers", "diagnostics")
        if result[role]
    ]
    for name, query in result["queries"].items():
        lines += ["", f"Query {name}", *(f"  {line}".rstrip() for line in query["text"].splitlines())]
    ending = (
        "The job is ready to run."
        if result["ready"]
        else "The job is valid so far, but needs a pathway to run."
    )
    return [*lines, "", ending]


def answered(result: dict[str, Any]) -> list[str]:
    lines = [f"Run: {result['run']}"]
    for name, model in result.get("models", {}).items():
        lines.append(f"  {name}: validation loss {model['validation_loss']:.4g}{_age(model)}")
    for name, query in result["queries"].items():
        lines += ["", f"Query {name}{_age(query)}", f"  {query['verdict']}"]
        lines += [f"  Warning: {warning}" for warning in query["warnings"]]
        lines.append(f"  Mean effect{', lowest to highest in the sweep' if query['sweep'] else ''}:")
        for variable, effect in query["mean_effect"].items():
            others = query["baseline_mean_effect"]
            baseline = f" (baseline: {_span(others[variable])})" if others else ""
            lines.append(f"    {variable}: {_span(effect)} {query['units'][variable]}".rstrip() + baseline)
        lines += [f"  {line}" for line in (*query["sensitivity"], *query["files"])]
    if result.get("outdated"):
        lines += ["", f"Kept, but answered by earlier models: {', '.join(result['outdated'])}"]
    return lines


def scored(result: dict[str, Any]) -> list[str]:
    models = result["models"]

    def row(label: str, errors: list[float | None]) -> list[str]:
        return [label, *("blew up" if error is None else f"{error:.3g}" for error in errors)]

    outputs = list(models["rerouted"]["outputs"])
    rows = [
        ["", *models],
        *(row(name, [each["outputs"][name] for each in models.values()]) for name in outputs),
    ]
    rows += [row("mean", [each["error"] for each in models.values()])] * (len(outputs) > 1)
    width = max(len(cells[0]) for cells in rows)
    return [
        f"Run: {result['run']}",
        "Errors on the held-out runs, as shares of each output's standard deviation in training. Lower is better.",
        "",
        *(f"  {label:<{width}}" + "".join(f"{cell:>11}" for cell in cells) for label, *cells in rows),
        "",
        "The baseline is the same emulator with no pathway, and ridge is a linear model of the same inputs.",
        *result["notes"],
    ]


def _age(stage: dict[str, Any]) -> str:
    return "" if stage["redone"] else " (unchanged)"


def _span(values: Any) -> str:
    numbers = _flatten(values)
    ends = dict.fromkeys(f"{end(numbers):+.3g}" for end in (min, max)) if numbers else ["unknown"]
    return " to ".join(ends)


def _flatten(values: Any) -> list[float]:
    if isinstance(values, list):
        return [number for value in values for number in _flatten(value)]
    return [] if values is None else [values]
