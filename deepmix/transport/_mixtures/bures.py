"""Squared 2-Wasserstein distances between the components of two mixtures."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from deepmix._threads import thread_map
from deepmix.transport._checks import Floats
from deepmix.transport._costs import row_slices

_CANCELLED = 1e-4  # a difference under this share of its terms has under 11 good digits
_ROUNDING = 1e-5  # of a covariance's largest entry: what one fitted in float32 may be off by
_TASK_ENTRIES = 1 << 17


@dataclass(frozen=True)
class Gaussians:
    """Means ``(k, d)``, and ``roots`` R of the covariances ``R.T @ R``.

    The roots are ``(k, d)`` if they are diagonal, else ``(k, d, d)``, or ``(1, d, d)`` if shared.
    """

    means: Floats
    roots: Floats

    def root_matrices(self, part: slice) -> Floats:
        roots = self.roots[part]
        return roots if roots.ndim == 3 else roots[:, :, None] * np.eye(roots.shape[1])


def factor(covariance: Floats, name: str) -> Floats:
    """A matrix R with ``R.T @ R`` equal to a covariance, which may be singular."""
    tolerance = _ROUNDING * np.abs(covariance).max()
    if np.abs(covariance - covariance.T).max() > tolerance:
        raise ValueError(f"{name} is not symmetric, so it is not a covariance.")
    try:
        return np.asarray(np.linalg.cholesky(covariance).T, dtype=np.float64)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(covariance)
    if values[0] < -tolerance:
        raise ValueError(f"{name} has the eigenvalue {values[0]:.3g}, so it is not a covariance.")
    values[values < 4e-16 * values[-1]] = 0  # the root would magnify this noise to 1e-8
    return (vectors * np.sqrt(values)).T


def squared_distances(p: Gaussians, q: Gaussians, n_jobs: int | None) -> Floats:
    """The squared distance of the means plus the squared Bures distance of the covariances."""
    between_means = cdist(p.means, q.means, "sqeuclidean")
    if p.roots.ndim == q.roots.ndim == 2:
        return between_means + cdist(p.roots, q.roots, "sqeuclidean")
    n, m, entries = len(p.roots), len(q.roots), p.means.shape[1] ** 2
    # What the covariances' term is added to, at the least, decides how accurate it must be.
    floor = between_means.min(axis=0, keepdims=True) if n == 1 else between_means
    floor = floor.min(axis=1, keepdims=True) if m == 1 else floor
    tasks = [
        (rows, columns)
        for rows in row_slices(n, m * entries, _TASK_ENTRIES)
        for columns in row_slices(m, entries, _TASK_ENTRIES)
    ]

    def compute(task: tuple[slice, slice]) -> Floats:
        return _bures(p.root_matrices(task[0]), q.root_matrices(task[1]), floor[task])

    bures = np.empty((n, m))
    for block, task in zip(thread_map(compute, tasks, n_jobs), tasks, strict=True):
        bures[task] = block
    return between_means + bures


def _bures(left: Floats, right: Floats, floor: Floats) -> Floats:
    """``tr A + tr B - 2 tr sqrt(A B)`` for all pairs, from the roots of the A and the B."""
    traces = np.einsum("kij,kij->k", left, left)[:, None] + np.einsum("kij,kij->k", right, right)
    # Eigenvalues of cross @ cross.T would be a little faster, but their roots lose half the digits
    # of an ill-conditioned pair.
    cross = left[:, None] @ np.ascontiguousarray(right.mT)
    bures = traces - 2 * np.linalg.svdvals(cross).sum(axis=-1)
    # That cancels for nearly equal pairs. There, rotate one root onto the other and subtract.
    i, j = np.nonzero(bures + floor < _CANCELLED * traces)
    if len(i):
        u, _, vt = np.linalg.svd(cross[i, j])
        gaps = left[i] - u @ vt @ right[j]
        differ = (left[i] != right[j]).any(axis=(1, 2))
        bures[i, j] = np.einsum("kij,kij->k", gaps, gaps) * differ
    return np.maximum(bures, 0)
