"""Projection pursuit, for clusters whose valleys show only from a narrow angle."""

import numpy as np

_BINS, _REACH = 160, 4.0  # of the histograms, which span so many deviations on each side
_GRID = np.linspace(-_REACH, _REACH, _BINS)
_BANDWIDTHS = np.geomspace(0.6, 0.04, 12)
_KERNELS = [
    np.exp(-np.minimum((np.subtract.outer(_GRID, _GRID) / width) ** 2 / 2, 50))
    for width in _BANDWIDTHS
]
_MOST_STARTS = 6


def pursue(white: np.ndarray) -> np.ndarray:
    """Directions along which whitened rows ``(d, n)`` are far from Gaussian.

    Each starts as one of the last axes, and takes the fixed-point steps of FastICA, with the log of
    its own smoothed histogram as the contrast (Hastie and Tibshirani, 2003). The smoothing shrinks
    at each step, so the broad outline of the rows leads the way to their narrow valleys.
    """
    directions = np.eye(len(white))[-_MOST_STARTS:]
    offsets = _BINS * np.arange(len(directions))[:, None]
    step = _GRID[1] - _GRID[0]
    for kernel in _KERNELS:
        values = directions @ white
        bins = np.clip((values + _REACH) / step + 0.5, 0, _BINS - 1).astype(np.intp) + offsets
        counts = np.bincount(bins.ravel(), minlength=offsets.size * _BINS).reshape(-1, _BINS)
        slopes = np.gradient(np.log(counts @ kernel), step, axis=1)
        curvatures = (counts * np.gradient(slopes, step, axis=1)).sum(axis=1, keepdims=True)
        directions = slopes.ravel()[bins] @ white.T - curvatures * directions
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
    return directions
