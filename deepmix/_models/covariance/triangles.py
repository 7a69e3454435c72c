"""Stacks of triangular matrices. Large ones take a fraction of the work of general matrices."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import lapack

_LARGE = 32  # columns, past which a call for each matrix beats numpy's one for the stack
_BLOCK = 192


def lower_roots(matrices: np.ndarray) -> np.ndarray:
    """Cholesky factors. Raises LinAlgError unless all are positive definite."""
    if matrices.shape[-1] <= _BLOCK:
        return np.linalg.cholesky(matrices)
    return _each(partial(lapack.dpotrf, overwrite_a=True), matrices)


def inverse_lower(roots: np.ndarray) -> np.ndarray:
    if roots.shape[-1] <= _LARGE:
        return np.linalg.inv(roots.mT).mT  # An upper triangle needs no pivoting, and so stays one.
    return _each(partial(lapack.dtrtri, overwrite_c=True), roots)


def squared_norms(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of each ``left[k] @ right``, where all are lower triangles."""
    norms, d = np.zeros(len(left)), len(right)
    for i in range(0, d, _BLOCK):
        for j in range(0, i + 1, _BLOCK):
            inner = slice(j, i + _BLOCK)
            block = left[:, i : i + _BLOCK, inner] @ right[inner, j : j + _BLOCK]
            norms += np.einsum("kij,kij->k", block, block)
    return norms


def _each(routine: Callable, matrices: np.ndarray) -> np.ndarray:
    """LAPACK sees the transposes of a copy, and so works in place on upper triangles."""
    out = np.array(matrices, np.float64, order="C")
    for matrix in out.reshape(-1, *out.shape[-2:]):
        if routine(matrix.T)[1]:
            raise np.linalg.LinAlgError("A matrix is not positive definite.")
    return out
