"""Inverses of stacks of covariances, and of their triangular roots."""

import numpy as np
from scipy.linalg import lapack

from deepmix._kernels.switch import use_kernels
from deepmix._threads import in_parts

_LARGE = 8  # columns, past which a call for each matrix beats numpy's one for the stack


def invert(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses of their lower Cholesky factors, and their own inverses.

    Raises LinAlgError unless all are positive definite.
    """
    d = matrices.shape[-1]
    if not use_kernels(matrices.size * d / 8):
        whiten = inverse_lower(np.linalg.cholesky(matrices))
        return whiten, whiten.mT @ whiten
    from deepmix._models.covariance.triangle_kernels import fill_inverses

    stack = np.require(matrices, np.float64, ["C", "W"]).reshape(-1, d, d)
    whiten, inverses = np.empty_like(stack), np.empty_like(stack)

    def fill(part: slice) -> None:
        if not fill_inverses(stack[part], whiten[part], inverses[part]):
            raise np.linalg.LinAlgError("A matrix is not positive definite.")

    in_parts(fill, len(stack), d**3)
    return whiten.reshape(matrices.shape), inverses.reshape(matrices.shape)


def inverse_lower(roots: np.ndarray) -> np.ndarray:
    if roots.shape[-1] <= _LARGE:
        return np.linalg.inv(roots.mT).mT  # An upper triangle needs no pivoting, and so stays one.
    out = np.array(roots, np.float64, order="C")
    for matrix in out.reshape(-1, *out.shape[-2:]):  # LAPACK works in place on its transpose.
        if lapack.dtrtri(matrix.T, overwrite_c=True)[1]:
            raise np.linalg.LinAlgError("A matrix is not positive definite.")
    return out
