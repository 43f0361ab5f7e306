"""Ai2's ACE climate emulators, through `fme`: load a checkpoint, reroute its CO2, fine-tune it and ask it.

Names are imported on first use, since importing fme takes several seconds.
"""

import importlib
import importlib.util
import logging
import warnings
from typing import TYPE_CHECKING, Any

from sci_reroute.errors import ReRouteError

if TYPE_CHECKING:
    from sci_reroute.ace.analysis import analyse as analyse
    from sci_reroute.ace.checkpoints import load as load
    from sci_reroute.ace.checkpoints import save as save
    from sci_reroute.ace.estimates import check as check
    from sci_reroute.ace.experiments import what_if as what_if
    from sci_reroute.ace.finetuning import finetune as finetune
    from sci_reroute.ace.radiation import co2_pathway as co2_pathway
    from sci_reroute.ace.radiation import read_pathway as read_pathway
    from sci_reroute.ace.radiation import reroute as reroute
    from sci_reroute.ace.radiation import write_pathway as write_pathway
    from sci_reroute.ace.reading import open_data as open_data
    from sci_reroute.ace.reading import rollout_data as rollout_data
    from sci_reroute.ace.results import open_results as open_results
    from sci_reroute.ace.scoring import score as score

_HOMES = {
    "analyse": "analysis",
    "check": "estimates",
    "co2_pathway": "radiation",
    "finetune": "finetuning",
    "load": "checkpoints",
    "open_data": "reading",
    "open_results": "results",
    "read_pathway": "radiation",
    "reroute": "radiation",
    "rollout_data": "reading",
    "save": "checkpoints",
    "score": "scoring",
    "what_if": "experiments",
    "write_pathway": "radiation",
}

__all__ = [*_HOMES]

# On import, fme warns that it lacks a package for HEALPix grids, which are not used here.
logging.getLogger("fme.ace.models.healpix.healpix_paddings").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", "`torch.jit.script` is not supported")  # fme's use of it works.


def require_fme() -> None:
    if importlib.util.find_spec("fme") is None:
        raise ReRouteError("ACE needs the package fme. Install it with: pip install 'sci-reroute[ace]'")
    if not hasattr(importlib.import_module("torch.jit"), "script"):
        raise ReRouteError(
            "fme needs torch 2.15 or earlier. Install that with: pip install 'sci-reroute[ace]'"
        )


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_fme()
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
