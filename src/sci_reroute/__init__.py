"""ReRoute: ask a neural emulator "what if?" (Yao et al., arXiv 2610.02252).

Names are imported on first use, so that `reroute --help` does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sci_reroute.errors import ReRouteError as ReRouteError

if TYPE_CHECKING:
    from sci_reroute import ace as ace
    from sci_reroute.api.answer import Answer as Answer
    from sci_reroute.api.answer import open_answer as open_answer
    from sci_reroute.api.assess import assess as assess
    from sci_reroute.api.building import new_emulator as new_emulator
    from sci_reroute.api.export import export as export
    from sci_reroute.api.finetune import finetune as finetune
    from sci_reroute.api.sensitivity import sensitivity as sensitivity
    from sci_reroute.api.solution import Solution as Solution
    from sci_reroute.api.solve import solve as solve
    from sci_reroute.api.what_if import evaluate as evaluate
    from sci_reroute.api.what_if import what_if as what_if
    from sci_reroute.core.emulator import Emulator as Emulator
    from sci_reroute.core.formula import Between as Between
    from sci_reroute.core.formula import Formula as Formula
    from sci_reroute.core.pathways import Linear as Linear
    from sci_reroute.core.pathways import LogRatio as LogRatio
    from sci_reroute.core.pathways import Table as Table
    from sci_reroute.core.rerouted import ReRouted as ReRouted
    from sci_reroute.data.files import open_trajectories as open_trajectories
    from sci_reroute.engine.rollout import BlowUp as BlowUp
    from sci_reroute.engine.saving import load as load
    from sci_reroute.engine.saving import save as save
    from sci_reroute.fast import accelerate as accelerate
    from sci_reroute.trust.assessment import Assessment as Assessment

_HOMES = {
    "Answer": "api.answer",
    "Assessment": "trust.assessment",
    "Between": "core.formula",
    "BlowUp": "engine.rollout",
    "Emulator": "core.emulator",
    "Formula": "core.formula",
    "Linear": "core.pathways",
    "LogRatio": "core.pathways",
    "ReRouted": "core.rerouted",
    "Solution": "api.solution",
    "Table": "core.pathways",
    "accelerate": "fast",
    "assess": "api.assess",
    "evaluate": "api.what_if",
    "export": "api.export",
    "finetune": "api.finetune",
    "load": "engine.saving",
    "new_emulator": "api.building",
    "open_answer": "api.answer",
    "open_trajectories": "data.files",
    "save": "engine.saving",
    "sensitivity": "api.sensitivity",
    "solve": "api.solve",
    "what_if": "api.what_if",
}

__all__ = ["ReRouteError", "ace", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("sci-reroute")
    if name == "ace":
        return importlib.import_module(f"{__name__}.ace")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
