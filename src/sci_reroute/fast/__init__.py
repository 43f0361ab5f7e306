"""Known networks as real matrix products, and compiling: the same function, faster."""

from sci_reroute.fast.compiling import (
    Compiled,
    CompiledWhenItPays,
    compile_networks,
    has_own_kernels,
    is_from_a_library,
    is_library_code,
    with_fused_kernels,
    with_narrow_kernel,
)
from sci_reroute.fast.estimate import Job, Work
from sci_reroute.fast.graphs import CudaGraphed
from sci_reroute.fast.perceptrons import with_lean_perceptrons
from sci_reroute.fast.swapping import accelerate
from sci_reroute.fast.torch_private import has_hooks
from sci_reroute.fast.twins import Precision
from sci_reroute.fast.weights import fixed_weights, shared_weights

__all__ = [
    "Compiled",
    "CompiledWhenItPays",
    "CudaGraphed",
    "Job",
    "Precision",
    "Work",
    "accelerate",
    "compile_networks",
    "fixed_weights",
    "has_hooks",
    "has_own_kernels",
    "is_from_a_library",
    "is_library_code",
    "shared_weights",
    "with_fused_kernels",
    "with_lean_perceptrons",
    "with_narrow_kernel",
]
