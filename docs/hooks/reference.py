"""Generates the reference, from docstrings and `--help`."""

import importlib
import json
import re
import subprocess
import sys

from mkdocs.structure.files import File

PAGES = {
    "python": (
        "sci_reroute",
        "Import it as `rr`. [The library](../library.md) shows how these fit together.",
    ),
    "ace": (
        "sci_reroute.ace",
        "They need the `ace` extra. In the examples, `era5/` is a download of Ai2's repository, as in "
        "[the guide](../ace.md).",
    ),
    "cyclones": (
        "sci_reroute.climate.cyclones",
        "In the examples, `run.nc` holds six-hourly fields, and `era5.csv` and `ace2.csv` hold years of tracks. "
        "[The guide](../cyclones.md) lists the variables.",
    ),
    "tables": (
        "sci_reroute.data.files",
        "They treat tables as DataFrames. [The guide](../data.md) lists the formats.",
    ),
}
# A class shows its constructor and these members. Its others serve the engine.
MEMBERS = {
    "Answer": "effect|interval|assessment|spread|report",
    "Assessment": "verdict|headline|reasons|changes|warnings|gain|to_dict",
    "Comparison": "plot_|save",
    "Emulator": "from_",
    "ReRouted": "backbone|reference$",
    "Solution": "interval|verdict|headline",
    "Tracker": "feed$|tracks|save|restore",
}


def on_files(files, config):
    pages = {name: api_page(*described) for name, described in PAGES.items()} | {"commands": commands_page()}
    for name, text in pages.items():
        files.append(File.generated(config, f"reference/{name}.md", content=text))


def api_page(module, introduction):
    names = (
        ["read_table", "write_table"] if module.endswith("files") else importlib.import_module(module).__all__
    )
    parts = [f"These names are in `{module}`. {introduction}"]
    for name in sorted(set(names) - {"ace"}, key=str.lower):
        options = {"filters": [f"^({MEMBERS[name]})"]} if name in MEMBERS else {"members": False}
        parts.append(f"::: {module}.{name}\n    options: {json.dumps(options)}")
    return "\n\n".join(parts)


def commands_page():
    command = [sys.executable, "-m", "typer", "sci_reroute.cli.app", "utils", "docs", "--name", "reroute"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    repeated = r"\* `--help`: .*\n|\*\*Commands\*\*:\n\n(\* .*\n)+"  # Each command has its own section.
    return re.sub(repeated, "", text).replace("**Options**:\n\n\n", "")
