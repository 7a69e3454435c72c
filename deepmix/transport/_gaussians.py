"""Squared 2-Wasserstein distances between the components of two mixtures."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from deepmix._threads import thread_map
from deepmix.transport._checks import Floats
from deepmix.transport._costs import row_slices

_ACCURACY = 1e-10  # of each distance, or else it is computed the slow way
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
        return np.linalg.cholesky(covariance).T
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
    left_traces, right_traces = (np.einsum("kij,kij->k", r, r) for r in (left, right))
    # Unit traces keep the fourth powers below from overflowing or underflowing.
    left_sizes, right_sizes = (np.sqrt(t) + (t == 0) for t in (left_traces, right_traces))
    cross = (left / left_sizes[:, None, None])[:, None] @ (right / right_sizes[:, None, None]).mT
    values = np.linalg.eigvalsh(cross @ cross.mT)
    singular = np.sqrt(np.maximum(values, 0))
    sizes, traces = 2 * np.outer(left_sizes, right_sizes), left_traces[:, None] + right_traces
    bures = traces - sizes * singular.sum(axis=-1)

    # That cancels for nearly equal pairs, and the root of a small eigenvalue loses half its digits.
    # There, rotate one root onto the other and take the squared difference, which does neither.
    noise = 2e-16 * values[..., -1:] + 1e-300
    error = sizes * (noise / (singular + np.sqrt(noise))).sum(axis=-1) + 1e-15 * traces
    i, j = np.nonzero(error > _ACCURACY * (bures + floor))
    if len(i):
        u, _, vt = np.linalg.svd(cross[i, j])
        gaps = left[i] - u @ vt @ right[j]
        differ = (left[i] != right[j]).any(axis=(1, 2))
        bures[i, j] = np.einsum("kij,kij->k", gaps, gaps) * differ
    return np.maximum(bures, 0)
