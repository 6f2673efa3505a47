"""Numba kernels on bare arrays, imported only when a job is large enough to repay compiling."""
