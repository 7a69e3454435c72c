"""k-means on rows, with several runs side by side.

scikit-learn's KMeans takes longer for one run on a small table than this does for six.
"""

from functools import partial

import numpy as np

from deepmix._clustering import lloyd

_MAX_ITER = 15


def k_means(
    Z: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator, most_runs: int = 6
) -> np.ndarray:
    """The labels from the best of several runs, which are made on a subsample."""
    size = max(2000, 20 * k)
    some = slice(None) if len(Z) <= size else rng.choice(len(Z), size, replace=False)
    points, mass = Z[some], weights[some]
    n_runs = int(np.clip(2**22 // (points.size * k), 1, most_runs))
    with_ones = np.column_stack([points, np.ones(len(points))])

    def update(centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
        sums = label_sums(with_ones, mass, labels, k)
        counts = sums[..., -1:]
        return np.divide(sums[..., :-1], counts, out=centres, where=counts > 0)

    def converged(previous: np.ndarray, labels: np.ndarray) -> bool:
        return int(np.count_nonzero(previous != labels)) <= labels.size // 200

    seeds = _seeds(points, mass, k, n_runs, rng)
    centres, labels = lloyd(seeds, partial(nearest, points), update, _MAX_ITER, converged)
    best = 0
    if n_runs > 1:
        residuals = points - np.take_along_axis(centres, labels[..., None], axis=1)
        errors = np.einsum("rni,rni->rn", residuals, residuals) @ mass
        # Runs that found the same partition differ by rounding alone: the first of them wins.
        best = int(np.argmax(errors <= errors.min() * (1 + 1e-6)))
    return nearest(Z, centres[best])


def nearest(Z: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The closest of ``centres (..., k, d)`` to each row, ``(..., n)``."""
    half_norms = 0.5 * (centres**2).sum(axis=-1)[..., None, :]
    at_once = max(64, 2**18 // half_norms.size)
    parts = [
        (Z[start : start + at_once] @ centres.mT - half_norms).argmax(axis=-1)
        for start in range(0, len(Z), at_once)
    ]
    return np.concatenate(parts, axis=-1)


def label_sums(Z: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Weighted sums ``(n_runs, k, d)`` of the rows under each run's ``labels (n_runs, n)``."""
    n_runs = len(labels)
    if labels.size * k <= 2**16:
        return ((labels[:, None, :] == np.arange(k)[:, None]) * weights) @ Z
    keys = (labels + k * np.arange(n_runs)[:, None]).ravel()
    columns = [np.bincount(keys, np.tile(column * weights, n_runs), n_runs * k) for column in Z.T]
    return np.stack(columns, axis=1).reshape(n_runs, k, -1)


def _seeds(
    Z: np.ndarray, weights: np.ndarray, k: int, n_runs: int, rng: np.random.Generator
) -> np.ndarray:
    """Greedy k-means++: each seed is the best of a few drawn by squared distance."""
    norms, runs = (Z**2).sum(axis=1), np.arange(n_runs)
    n_draws = 3 + int(2 * np.log(k))
    chosen = np.empty((n_runs, k), np.intp)
    closest = np.ones((n_runs, len(Z)))
    for index in range(k):
        cumulative = np.cumsum(closest * weights, axis=1)
        draws = rng.random((n_runs, n_draws if index else 1)) * cumulative[:, -1:]
        picks = np.array([np.searchsorted(c, u) for c, u in zip(cumulative, draws, strict=True)])
        distances = (-2 * Z[picks]) @ Z.T
        distances += norms
        distances += norms[picks][..., None]
        np.clip(distances, 0, closest[:, None] if index else None, out=distances)
        best = (distances @ weights).argmin(axis=1)
        chosen[:, index], closest = picks[runs, best], distances[runs, best]
    return Z[chosen]
