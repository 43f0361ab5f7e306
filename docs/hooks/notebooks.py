"""Runs a Markdown page as a notebook, in an empty folder, and shows each block's output under it.

An error fails the build. A block tagged "check" asserts what the text claims, and is not shown.
"""

import base64
import logging
import os
import sys
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

import jupytext
import nbformat
from mkdocs.structure.files import File
from nbclient import NotebookClient
from traitlets.config import Config

log = logging.getLogger("mkdocs.hooks.notebooks")
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
SHELL = "%%bash\n"


def on_page_markdown(markdown, page, config, files):
    uri = PurePosixPath(page.file.src_uri)
    if not any(fnmatch(str(uri), pattern) for pattern in config.extra["notebooks"].split()):
        return markdown.replace(' tags=["check"]', "")

    def publish(name, content):
        files.append(File.generated(config, str(uri.with_name(name)), content=content))
        return name

    notebook = jupytext.reads(markdown, "md")
    notebook.metadata = {"kernelspec": KERNEL}
    started = time.monotonic()
    run(notebook)
    log.info("Ran %s in %.0f s", uri, time.monotonic() - started)
    notebook.cells = [cell for cell in notebook.cells if "check" not in cell.metadata.get("tags", [])]

    parts = []
    for number, cell in enumerate(notebook.cells):
        if cell.cell_type != "code":
            parts.append(cell.source)
            continue
        language = "bash" if cell.source.startswith(SHELL) else "python"
        parts.append(f"```{language}\n{cell.source.removeprefix(SHELL)}\n```")
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]  # Progress.
        for index, output in enumerate(cell.outputs):
            if picture := output.get("data", {}).get("image/png"):
                name = publish(f"{uri.stem}-{number}-{index}.png", base64.b64decode(picture))
                parts.append(f"![The picture that this code draws]({name})")
            elif text := (output.get("text") or output.get("data", {}).get("text/plain", "")).rstrip():
                parts.append(f"```{{.text .output .no-copy}}\n{text}\n```")
    parts.append(
        f"[Download this page as a notebook]({publish(uri.stem + '.ipynb', nbformat.writes(notebook))})"
    )
    return "\n\n".join(parts)


def run(notebook):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # For `reroute`.
    with tempfile.TemporaryDirectory() as folder:
        no_port = Config(KernelManager={"transport": "ipc", "ip": f"{folder}/kernel"})
        client = NotebookClient(notebook, config=no_port, coalesce_streams=True, record_timing=False)
        client.execute(cwd=folder, env=os.environ | {"PATH": path})
