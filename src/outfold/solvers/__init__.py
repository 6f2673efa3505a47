"""Numerical methods on plain arrays. Each part imports only from those after it.

fitting    Whole fits: plain, multinomial, along an elastic net's path, or smoothed by REML
passes     The sums over the rows that Newton's method asks for, in NumPy or compiled
(here)     What a fit minimises, what it returns, least squares, and ``newton`` itself
matrices   Designs, cross-products and Cholesky factors
kernels    Numba loops on bare arrays
"""
