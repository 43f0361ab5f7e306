"""Numba kernels for an FNO on a CPU. Only a job that is long enough imports them.

Numba's cache watches only the file of a function with `cache=True`. After editing `lanes`, `strips`,
`threads` or `gelu`, touch the other files here too.
"""
