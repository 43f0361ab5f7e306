"""Numba kernels for an FNO on a CPU. Only a job that is long enough imports them."""
