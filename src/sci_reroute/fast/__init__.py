"""Known networks as real matrix products: the same function and weights, faster."""

from sci_reroute.fast.compiling import CompiledWhenItPays
from sci_reroute.fast.swapping import Precision, accelerate

__all__ = ["CompiledWhenItPays", "Precision", "accelerate"]
