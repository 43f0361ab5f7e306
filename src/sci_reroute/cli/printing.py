"""Each command's result, in words."""

import shlex
import textwrap
from typing import Any

from sci_reroute.trust import DO_NOT_USE, USE

WIDTH = 100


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
    if model := result.get("assessment"):
        lines += ["", "Against the measurements", *_bullets(result["replay"])]
        lines += ["", "Your formula", *_bullets(model["changes"])]
        if not result["queries"] and model["verdict"] != USE:
            lines += ["", *wrapped(model["headline"], ""), *_bullets(model["reasons"][1:])]
        if not result["queries"] and model["verdict"] != DO_NOT_USE:
            lines += [
                "",
                f"The job has no queries. Ask one: reroute what-if {shlex.quote(result['run'])} --set ...",
            ]
    for name, query in result["queries"].items():
        lines += ["", f"Query {name}{_age(query)}", *wrapped(query["headline"])]
        lines += _bullets(query["assessment"]["reasons"][1:])
        lines += [
            "",
            *["  What the model gave, which must not be relied on:"] * (query["verdict"] == DO_NOT_USE),
        ]
        lines += [line for sentence in query["answer"] for line in wrapped(sentence)]
        if others := query["baseline_mean_effect"]:
            effects = [
                f"{key} {_span(effect)} {query['units'][key]}".rstrip() for key, effect in others.items()
            ]
            lines += wrapped(f"The baseline, which has no pathway, gives: {', '.join(effects)}.")
        more = [warning for warning in query["warnings"] if warning not in query["assessment"]["warnings"]]
        lines += [line for text in (*more, *query["sensitivity"]) for line in wrapped(text)]
        lines += [f"  {file}" for file in query["files"]]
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


def unusable(result: dict[str, Any]) -> bool:
    """Whether the verdict on a run's model, or on any answer, is "do not use"."""
    verdicts = [
        each.get("verdict") for each in (result.get("assessment", {}), *result.get("queries", {}).values())
    ]
    return DO_NOT_USE in verdicts


def wrapped(text: str, indent: str = "  ") -> list[str]:
    hanging = " " * len(indent)
    return textwrap.wrap(
        text, WIDTH, initial_indent=indent, subsequent_indent=hanging, break_on_hyphens=False
    )


def _bullets(sentences: list[str]) -> list[str]:
    return [line for sentence in sentences for line in wrapped(sentence, "  - ")]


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
