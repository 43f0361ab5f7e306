"""The advection-diffusion experiment of the paper: equation, data and demo."""

from pathlib import Path

from sci_reroute.systems.advection_diffusion.equation import DT, laplacian
from sci_reroute.systems.advection_diffusion.protocol import factual_data

PRETRAINED = Path(__file__).parent / "pretrained"  # A small FNO, for `load`.

__all__ = ["DT", "PRETRAINED", "factual_data", "laplacian"]
