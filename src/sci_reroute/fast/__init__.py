"""Known networks as real matrix products, lean wrappers and compiling: the same function, faster."""

from sci_reroute.fast.compiling import (
    Compiled,
    CompiledWhenItPays,
    compile_networks,
    is_from_a_library,
    is_library_code,
)
from sci_reroute.fast.estimate import Job, Work
from sci_reroute.fast.swapping import Precision, accelerate
from sci_reroute.fast.weights import fixed_weights
from sci_reroute.fast.wrappers import Step, lean_step, plain_step

__all__ = [
    "Compiled",
    "CompiledWhenItPays",
    "Job",
    "Precision",
    "Step",
    "Work",
    "accelerate",
    "compile_networks",
    "fixed_weights",
    "is_from_a_library",
    "is_library_code",
    "lean_step",
    "plain_step",
]
