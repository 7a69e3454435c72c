"""First partitions of a sample of the rows."""

import numpy as np

from deepmix.mixture._engine.moments import Moments, listed_moments, weighted_moments
from deepmix.mixture._engine.rows import Block


def sample_size(k: int, d: int) -> int:
    """Rows enough to start ``k`` components; at most 32 MB, unless that is under 4 rows each."""
    return max(4 * k, min(max(20_000, k * max(50, 8 * d)), 2**22 // d))


def without_gaps(sample: Block, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows and weights with no NaN: the complete rows if there are enough, else filled ones."""
    X = sample.X
    weights = np.ones(len(X)) if sample.weights is None else sample.weights
    if sample.complete:
        return X, weights
    missing = np.isnan(X)
    if missing.all(axis=0).any():
        raise ValueError(
            f"Column(s) {np.flatnonzero(missing.all(axis=0)).tolist()} hold only NaN in the "
            f"{len(X)} rows drawn to start the fit. Drop those columns."
        )
    complete = ~missing.any(axis=1)
    if complete.sum() >= max(min(len(X) / 4, 100 * k), k * (X.shape[1] + 2)):
        return X[complete], weights[complete]
    return np.where(missing, np.nanmean(X, axis=0), X), weights


def with_drawn_values(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each NaN becomes another value of its column, which keeps that column's gaps."""
    X = X.copy()
    for column, gaps in zip(X.T, np.isnan(X.T), strict=True):
        column[gaps] = rng.choice(column[~gaps], gaps.sum())
    return X


def standardise(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and scale of each column."""
    shares = weights / weights.sum()
    centre = X[0] + shares @ (X - X[0])
    scale = np.sqrt(shares @ (X - centre) ** 2)
    return centre, np.where(scale > 0, scale, 1.0)


def nearest(Z: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The closest of ``centres (..., k, d)`` to each row, ``(..., n)``."""
    half_norms = 0.5 * (centres**2).sum(axis=-1)[..., None, :]
    at_once = max(64, 2**18 // half_norms.size)
    parts = [
        (Z[start : start + at_once] @ centres.mT - half_norms).argmax(axis=-1)
        for start in range(0, len(Z), at_once)
    ]
    return np.concatenate(parts, axis=-1)


def partition(X: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Labels that do not depend on the columns' units."""
    return by_place_or_energy(X, weights, k, rng)[0]


def by_place_or_energy(
    X: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The more likely of two partitions, and the nats a row by which the second leads.

    k-means suits rows that differ in place, and quantiles of energy suit rows that differ in
    spread, such as image patches.
    """
    if k == 1:
        return np.zeros(len(X), np.intp), 0.0
    centre, scale = standardise(X, weights)
    Z = (X - centre) / scale
    by_place = k_means(Z, weights, k, rng)
    order = np.argsort(np.einsum("ij,ij->i", Z, Z), kind="stable")
    by_energy = np.empty(len(Z), np.intp)
    by_energy[order] = np.arange(len(Z)) * k // len(Z)
    lead = _spherical_fit(Z, weights, by_energy, k) - _spherical_fit(Z, weights, by_place, k)
    return by_energy if lead > 0 else by_place, lead / len(Z)


def label_moments(
    X: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int, diagonal: bool
) -> Moments:
    """The moments of each part of a partition."""
    if not diagonal and len(X) * k > 2**18:
        return listed_moments(np.ascontiguousarray(X), np.arange(len(X)), labels, weights, k)
    at_once = max(256, 2**18 // k)
    spans = [slice(start, start + at_once) for start in range(0, len(X), at_once)]
    parts = (
        weighted_moments(X[s], (labels[s] == np.arange(k)[:, None]) * weights[s], diagonal)
        for s in spans
    )
    return sum(parts, next(parts))


def _sums(Z: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Weighted sums ``(runs, k, d)`` of the rows under each run's ``labels (runs, n)``."""
    runs = len(labels)
    if labels.size * k <= 2**16:
        return ((labels[:, None, :] == np.arange(k)[:, None]) * weights) @ Z
    keys = (labels + k * np.arange(runs)[:, None]).ravel()
    columns = [np.bincount(keys, np.tile(column * weights, runs), runs * k) for column in Z.T]
    return np.stack(columns, axis=1).reshape(runs, k, -1)


def _spherical_fit(Z: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int) -> float:
    """The log-likelihood of a partition with one variance a part, up to a constant."""
    weights = weights / weights.mean()
    counts = np.bincount(labels, weights, k) + 1e-12
    means = _sums(Z, weights, labels[None], k)[0] / counts[:, None]
    scatter = np.bincount(labels, weights * ((Z - means[labels]) ** 2).sum(axis=1), k)
    variances = (scatter + 0.1 * scatter.sum() / len(Z) + 1e-300) / (counts + 0.1)
    return float(counts @ (np.log(counts) - Z.shape[1] / 2 * np.log(variances)))


def k_means(
    Z: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator, most_runs: int = 6
) -> np.ndarray:
    """The best of several runs, made side by side on a subsample.

    scikit-learn's KMeans takes longer for one run on a small table than this does for six.
    """
    size = max(2000, 20 * k)
    some = slice(None) if len(Z) <= size else rng.choice(len(Z), size, replace=False)
    points, mass = Z[some], weights[some]
    runs = int(np.clip(2**22 // (points.size * k), 1, most_runs))
    centres = _seeds(points, mass, k, runs, rng)
    padded = np.column_stack([points, np.ones(len(points))])
    labels = nearest(points, centres)
    for _ in range(15):
        sums = _sums(padded, mass, labels, k)
        np.divide(sums[..., :-1], sums[..., -1:], out=centres, where=sums[..., -1:] > 0)
        before, labels = labels, nearest(points, centres)
        if np.count_nonzero(before != labels) <= labels.size // 200:
            break
    gaps = points - np.take_along_axis(centres, labels[..., None], axis=1)
    errors = np.einsum("rni,rni->rn", gaps, gaps) @ mass
    # Runs that found the same partition differ by rounding alone: the first of them wins.
    return nearest(Z, centres[np.argmax(errors <= errors.min() * (1 + 1e-6))])


def _seeds(
    Z: np.ndarray, weights: np.ndarray, k: int, runs: int, rng: np.random.Generator
) -> np.ndarray:
    """Greedy k-means++: each seed is the best of a few drawn by squared distance."""
    norms, each = (Z**2).sum(axis=1), np.arange(runs)
    trials = 3 + int(2 * np.log(k))
    chosen = np.empty((runs, k), np.intp)
    closest = np.ones((runs, len(Z)))
    for index in range(k):
        cumulative = np.cumsum(closest * weights, axis=1)
        draws = rng.random((runs, trials if index else 1)) * cumulative[:, -1:]
        picks = np.array([np.searchsorted(c, u) for c, u in zip(cumulative, draws, strict=True)])
        distances = (-2 * Z[picks]) @ Z.T
        distances += norms
        distances += norms[picks][..., None]
        np.clip(distances, 0, closest[:, None] if index else None, out=distances)
        best = (distances @ weights).argmin(axis=1)
        chosen[:, index], closest = picks[each, best], distances[each, best]
    return Z[chosen]
