"""Compiling, vectors, and the switch between kernels and numpy. Only this package imports numba."""
