"""Known networks as real matrix products: the same function and weights, faster."""

from sci_reroute.fast.swapping import Precision, accelerate

__all__ = ["Precision", "accelerate"]
