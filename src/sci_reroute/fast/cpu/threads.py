"""Run a Numba kernel on each of torch's own OpenMP threads.

Those keep spinning between torch's operations, so threads of our own would find the cores taken. Numba's
`prange` doubles the wait for its compiler, and aborts in a forked process.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import int32, njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from sci_reroute.fast.torch_private import LIBRARY_FILE


def _from_torchs_openmp(name: str) -> str:
    """Make the function known to Numba, under a name that no other OpenMP library answers to."""
    address = ctypes.cast(ctypes.CDLL(LIBRARY_FILE)[name], ctypes.c_void_p).value
    binding.add_symbol(f"sci_reroute_{name}", address)
    return f"sci_reroute_{name}"


_PARALLEL = _from_torchs_openmp("GOMP_parallel")  # LLVM's and Intel's have it too, except on Windows.
thread = types.ExternalFunction(_from_torchs_openmp("omp_get_thread_num"), int32())
_threads = types.ExternalFunction(_from_torchs_openmp("omp_get_num_threads"), int32())


@njit(inline="always")
def own_share(count: int) -> range:
    """This thread's part of `range(count)`. It is the same in each kernel, so its data stay in its cache."""
    return range(count * thread() // _threads(), count * (thread() + 1) // _threads())


def on_each_thread(kernel: Any) -> Callable[..., None]:
    """`(threads, arguments)` for Numba code, which calls `kernel(*arguments)` on up to that many threads."""

    @intrinsic
    def run(_: Any, threads: Any, arguments: Any) -> Any:
        compiled = kernel.get_compile_result(types.void(*arguments))

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            pointer = cgutils.alloca_once_value(builder, values[1])
            given = [
                _callback(context, builder.module, compiled, pointer.type),
                pointer,
                values[0],
                cgutils.int32_t(0),
            ]
            kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, _PARALLEL), given)

        return types.void(int32, arguments), emit

    return run


def _callback(context: Any, module: Any, compiled: Any, pointer: Any) -> Any:
    """A C function that calls the kernel, given a pointer to its arguments."""
    callback = ir.Function(module, ir.FunctionType(ir.VoidType(), [pointer]), "callback")
    callback.linkage = "internal"
    builder = ir.IRBuilder(callback.append_basic_block())
    arguments = cgutils.unpack_tuple(builder, builder.load(callback.args[0]))
    context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, arguments)
    builder.ret_void()
    context.add_linking_libs([compiled.library])
    return callback
