"""A fine-tune's folder: what a resume must repeat, the log, and the history of losses."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from sci_reroute.ace.checkpoints import MODEL_FILE
from sci_reroute.ace.results import read_settings
from sci_reroute.ace.selection import Scoreboard
from sci_reroute.climate.windows import Piece
from sci_reroute.data.drafts import write_atomically
from sci_reroute.engine.ledger import Ledger, key_of
from sci_reroute.engine.tensor_files import hash_tensors
from sci_reroute.errors import ReRouteError

CHECKPOINTS, SCORES, METRICS = "training_checkpoints", "scores.json", "metrics.jsonl"
TIMES_HASHED = 8


def identify_data(training: list[Piece], validation: list[Piece]) -> dict[str, Any]:
    return {
        "training data": [_describe(piece) for piece in training],
        "validation data": [_describe(piece) for piece in validation],
        "values of the data": _sampled_hash([*training, *validation]),
    }


def claim(ledger: Ledger, identity: dict[str, Any]) -> None:
    folder = ledger.path
    old = folder / "recipe.json"  # Where version 1 kept the identity.
    if identity["updates"] and (folder / MODEL_FILE).exists() and not (folder / SCORES).exists():
        raise ReRouteError(f"{folder} already holds a {MODEL_FILE}. Choose another --out.")
    work = [folder / MODEL_FILE, folder / CHECKPOINTS / "ckpt.tar"]
    remedy = "Repeat its settings to resume it, or choose another --out."
    if not ledger.claim(
        "training", identity, work, remedy, recorded=read_settings(old) if old.is_file() else None
    ):
        for name in (SCORES, METRICS):  # From a job that was stopped before its first restart.
            (folder / name).unlink(missing_ok=True)
    elif (
        metrics := folder / METRICS
    ).is_file():  # A full disk can leave half a line, to which fme would add.
        write_atomically(metrics, b"".join(metrics.read_bytes().rpartition(b"\n")[:2]))
    old.unlink(missing_ok=True)


def _describe(piece: Piece) -> str:
    """Its dates and a hash of its first time, which is enough to tell one run from another."""
    first = piece.run.isel(time=piece.first)
    digest = hash_tensors(
        {str(name): torch.tensor(values.values) for name, values in first.data_vars.items()}
    )
    return f"{piece.dates[0]} to {piece.dates[-1]} ({digest[:12]})"


def _sampled_hash(pieces: list[Piece]) -> str:
    """Of each series whole, and of the maps at a few times. The whole record may be terabytes."""
    tensors = {}
    for number, piece in enumerate(pieces):
        some = np.unique(np.linspace(piece.first, piece.first + piece.count - 1, TIMES_HASHED).astype(int))
        for name, values in piece.run.data_vars.items():
            chosen = values.variable.isel(time=some if values.ndim > 1 else piece.span, missing_dims="ignore")
            tensors[f"{number} {name}"] = hash_tensors({"": torch.tensor(chosen.values).float()})
    return key_of(tensors)


def history_of(metrics: Path, board: Scoreboard) -> pd.DataFrame:
    rows = [json.loads(line) for line in metrics.read_text().splitlines()] if metrics.is_file() else []
    losses = {row["step"]: row["train/mean/loss"] for row in rows if "train/mean/loss" in row}
    history = board.table().rename_axis("update")
    history.insert(0, "training_loss", pd.Series(losses, dtype=float))
    history.attrs["best_update"] = board.best_update()
    return history


def say_and_log(log: Path, aloud: bool, line: str) -> None:
    with log.open("a", encoding="utf-8") as file:
        print(f"{datetime.now():%Y-%m-%d %H:%M:%S} {line}", file=file)
    if aloud:
        print(line, flush=True)
