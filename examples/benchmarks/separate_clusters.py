"""Seeded mixtures of clearly separate clusters, and whether a fit finds them."""

from typing import NamedTuple

import numpy as np

from deepmix import GaussianMixture

LAYOUTS = ("row", "grid", "random")
# The covariance types that can hold each shape.
SHAPES = {
    "round": ("spherical", "diag", "tied", "full"),
    "long": ("diag", "tied", "full"),
    "tilted": ("tied", "full"),
    "mixed": ("tied", "full"),
    "own axes": ("diag", "full"),
    "own tilts": ("full",),
}


class Problem(NamedTuple):
    X: np.ndarray
    labels: np.ndarray
    k: int
    covariance_type: str
    layout: str
    shape: str
    matter: str  # "few" or "all" of the columns
    ratio: int  # of the largest cluster to the smallest


def draw(seed, most_clusters=30, most_columns=60):
    rng = np.random.default_rng(seed)
    layout, shape = LAYOUTS[seed % 3], list(SHAPES)[seed // 3 % len(SHAPES)]
    kind = str(rng.choice(SHAPES[shape]))
    k = int(np.exp(rng.uniform(np.log(2), np.log(most_clusters + 1))))
    d = int(np.exp(rng.uniform(0, np.log(most_columns + 1))))
    m = d if rng.random() < 0.5 else min(d, int(rng.integers(1, 5)))
    centres, roots = _centres(layout, k, m, rng), _roots(shape, k, m, rng)
    centres *= rng.uniform(3.5, 6) / _least_separation(centres, roots)
    ratio = int(rng.choice([1, 5, 50]))
    powers = rng.permutation(np.r_[0, 1, rng.random(k - 2) ** 3])
    least = max(20 if ratio == 50 else 60, 2 * d if kind == "full" else 0)
    labels = rng.permutation(np.repeat(np.arange(k), (least * ratio**powers).astype(int)))
    X = rng.standard_normal((len(labels), d))
    for c in range(k):
        X[labels == c, :m] = X[labels == c, :m] @ roots[c].T + centres[c]
    units = 10 ** rng.uniform(-2, 3, 1 if kind == "spherical" else d)
    X = (X[:, rng.permutation(d)] + rng.normal(0, 10, d)) * units
    return Problem(X, labels, k, kind, layout, shape, "all" if m == d else "few", ratio)


def true_score(problem, estimator=GaussianMixture, **settings):
    """The likelihood that EM reaches from the true labels."""
    X, labels, k, kind = problem[:4]
    parts, weights = [X[labels == c] for c in range(k)], np.bincount(labels) / len(X)
    variances = np.array([part.var(axis=0) for part in parts])
    if kind in ("diag", "spherical"):
        precisions = 1 / (variances if kind == "diag" else variances.mean(axis=1))
    else:
        free = np.array([np.atleast_2d(np.cov(part.T, bias=True)) for part in parts])
        precisions = np.linalg.inv(free if kind == "full" else np.tensordot(weights, free, axes=1))
        precisions = (precisions + precisions.mT) / 2
    start = {"weights_init": weights, "means_init": [part.mean(axis=0) for part in parts]}
    model = estimator(k, covariance_type=kind, precisions_init=precisions, **start, **settings)
    return model.fit(X).score(X)


def _rotation(m, rng):
    return np.linalg.qr(rng.standard_normal((m, m)))[0]


def _centres(layout, k, m, rng):
    if layout == "random":  # The best of a few draws for each, so that no pair sets the scale.
        centres = rng.uniform(size=(1, m))
        for _ in range(k - 1):
            tries = rng.uniform(size=(4, m))
            room = np.linalg.norm(tries[:, None] - centres, axis=2).min(axis=1)
            centres = np.vstack([centres, tries[room.argmax()]])
        return centres
    width = k if layout == "row" or m == 1 else int(np.ceil(np.sqrt(k)))
    places = np.column_stack([np.arange(k) % width, np.arange(k) // width])[:, : min(m, 2)]
    axes = _rotation(m, rng) if m > 2 or rng.random() < 0.5 else np.eye(m)
    return places @ axes[:2]


def _roots(shape, k, m, rng):
    """Deviations are 1, but for a long axis of up to 20. "mixed" has every length up to that."""

    def root():
        lengths = np.ones(m)
        if shape != "round":
            lengths[rng.integers(m)] = rng.uniform(3, 20)
        if shape == "mixed":
            lengths = lengths.max() ** rng.random(m)
        return (_rotation(m, rng) if "tilt" in shape or shape == "mixed" else np.eye(m)) * lengths

    return np.array([root() for _ in range(k)] if shape.startswith("own") else [root()] * k)


def _least_separation(centres, roots):
    """Of any two clusters: their distance over the sum of their deviations, along Fisher's line."""
    a, b = np.triu_indices(len(centres), 1)
    covariances, gaps = roots @ roots.mT, (centres[a] - centres[b])[:, :, None]
    lines = np.linalg.solve(covariances[a] + covariances[b], gaps)
    deviations = sum(np.linalg.norm(roots[side].mT @ lines, axis=1) for side in (a, b))
    return ((lines * gaps).sum(axis=1) / deviations).min()
