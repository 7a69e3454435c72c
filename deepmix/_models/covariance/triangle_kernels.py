"""The compiled inverse of a covariance. Unlike scipy's LAPACK, it releases the GIL."""

import numpy as np

from deepmix._kernels.compile import kernel
from deepmix._kernels.vectors import item, lanes, load, multiply, scratch, store

_ROWS = 6  # that are eliminated together


@kernel
def fill_inverses(matrices: np.ndarray, whiten: np.ndarray, inverses: np.ndarray) -> bool:
    """The kernel of `invert`. It returns False at a matrix that is not positive definite.

    With ``C = L L^T``, Cholesky's elimination turns the rows of ``[C | I]`` into ``[L^T | L^-1]``.
    """
    d, width = matrices.shape[1], lanes(matrices)
    half = -(-d // width) * width
    pitch = 2 * half + 8  # A power of two would put each column in one set of the cache.
    work, sums = scratch(d * pitch, matrices), scratch(_ROWS * width, matrices)
    table = work.reshape(d, pitch)
    for c in range(len(matrices)):
        for i in range(d):
            _copy(matrices[c, i], table[i])
            table[i, d:] = 0
            table[i, half + i] = 1
        for first in range(0, d, _ROWS):
            if not _eliminate(work, pitch, half, first, min(_ROWS, d - first), sums):
                return False
        for j in range(0, d, width):  # The inverse takes the place of L^T.
            for i in range(0, d, _ROWS):
                skip = max(i, j)  # Above that row, the products are 0.
                a, b = (skip * pitch + half + i, 1, pitch), (skip * pitch + half + j, pitch)
                m, place = min(_ROWS, d - i), (i * pitch + j, pitch)
                multiply(work, a, work, b, work, place, m, d - skip, False)
        for i in range(d):
            _copy(table[i, :d], inverses[c, i])
            _copy(table[i, half : half + d], whiten[c, i])
    return True


@kernel
def _eliminate(
    work: np.ndarray, pitch: int, half: int, first: int, m: int, sums: np.ndarray
) -> bool:
    """Take from ``m`` rows their parts along the earlier ones, and then along each other."""
    width = lanes(work)
    left, right = first - first % width, half + first + m  # Only these columns are not 0.
    for j in range(left, right, width):
        skip = min(max(j - half, 0), first)
        a, b = (skip * pitch + first, 1, pitch), (skip * pitch + j, pitch)
        multiply(work, a, work, b, sums, (0, width), m, first - skip, False)
        for i in range(m):
            at = (first + i) * pitch + j
            store(work, at, load(work, at) - load(sums, i * width))
    for i in range(first, first + m):
        pivot = item(work, i * pitch + i)
        for h in range(first, i):
            pivot -= item(work, h * pitch + i) ** 2
        if not pivot > 0:
            return False
        for j in range(left, right, width):
            row = load(work, i * pitch + j)
            for h in range(first, i):
                row = row - item(work, h * pitch + i) * load(work, h * pitch + j)
            store(work, i * pitch + j, row * (1 / np.sqrt(pivot)))
    return True


@kernel(inline="always")
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for j in range(len(source)):
        target[j] = source[j]
