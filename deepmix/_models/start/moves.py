"""New starts from a fit: split a component, merge two, or do both (Ueda and others, 2000).

Each takes and gives posteriors ``(k, n)`` of the rows of some `Starts`.
"""

import numpy as np

from deepmix._models.start.starts import Starts


def splits(starts: Starts, posteriors: np.ndarray, n: int) -> list[np.ndarray]:
    """The ``n`` most promising starts with one component more."""
    return [_split(posteriors, j, side) for j, side in _halves(starts, posteriors)[:n]]


def merges(starts: Starts, posteriors: np.ndarray, n: int) -> list[np.ndarray]:
    """The ``n`` most promising starts with one component fewer."""
    return [_merge(posteriors, a, b) for a, b in _pairs(starts, posteriors)[:n]]


def split_merges(starts: Starts, posteriors: np.ndarray, n: int) -> list[np.ndarray]:
    """The ``n`` most promising starts with two components merged and a third split."""
    pairs, halves = _pairs(starts, posteriors)[:n], _halves(starts, posteriors)
    ranks = [
        (p, h) for p, pair in enumerate(pairs) for h, (j, _) in enumerate(halves) if j not in pair
    ]
    ranks.sort(key=sum)
    return [_merge(_split(posteriors, *halves[h]), *pairs[p]) for p, h in ranks[:n]]


def _within(starts: Starts, posteriors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and the means, in units of the spread within components; and the rows' weights."""
    Z, shares = starts.Z, starts.weights / len(starts.Z)
    weights = posteriors * shares
    counts = np.maximum(weights.sum(axis=1), 1e-300)
    means = weights @ Z / counts[:, None]
    units = np.sqrt(np.maximum(shares @ Z**2 - counts @ means**2, 1e-4))
    return Z / units, means / units, weights


def _halves(starts: Starts, posteriors: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each component, and the rows past its mean along its longest axis, by what that gains."""
    Z, means, weights = _within(starts, posteriors)
    counts = np.maximum(weights.sum(axis=1), 1e-300)
    axes = starts.rng.standard_normal(means.shape)
    for step in range(10):  # Power iterations, which end as those of 2-means.
        sides = axes @ Z.T - np.einsum("kd,kd->k", axes, means)[:, None]
        pulls = weights * (sides if step < 6 else np.sign(sides))
        axes = pulls @ Z - pulls.sum(axis=1)[:, None] * means
        lengths = np.linalg.norm(axes, axis=1)
        axes /= np.maximum(lengths, 1e-300)[:, None]
    return [(j, sides[j] > 0) for j in np.argsort(-(lengths**2) / counts).tolist()]


def _pairs(starts: Starts, posteriors: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of components, by Ward's cost of joining them."""
    _, means, weights = _within(starts, posteriors)
    counts = weights.sum(axis=1) + 1e-300
    a, b = np.triu_indices(len(posteriors), 1)
    costs = ((means[a] - means[b]) ** 2).sum(axis=1) / (1 / counts[a] + 1 / counts[b])
    return [(int(a[i]), int(b[i])) for i in np.argsort(costs)]


def _split(posteriors: np.ndarray, j: int, side: np.ndarray) -> np.ndarray:
    posteriors = np.vstack([posteriors, posteriors[j] * side])
    posteriors[j] *= ~side
    return posteriors


def _merge(posteriors: np.ndarray, a: int, b: int) -> np.ndarray:
    """``a`` is below ``b``."""
    merged = np.delete(posteriors, b, axis=0)
    merged[a] += posteriors[b]
    return merged
