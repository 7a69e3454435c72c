"""Projection pursuit, for clusters whose valleys show only from a narrow angle."""

import numpy as np

_BINS, _REACH = 128, 4.0  # of the histograms, which span so many deviations on each side
_GRID, _STEP = np.linspace(-_REACH, _REACH, _BINS, retstep=True)
_KERNELS = [
    np.exp(-np.minimum((np.subtract.outer(_GRID, _GRID) / width) ** 2 / 2, 50))
    for width in np.geomspace(0.6, 0.05, 10)
]
_SLOPES = np.gradient(np.eye(_BINS), _STEP, axis=1)  # ``values @ _SLOPES`` is their derivative.
_MOST_STARTS = 6


def pursue(white: np.ndarray, n_leading: int) -> np.ndarray:
    """Directions along which whitened rows ``(d, n)`` are far from Gaussian.

    Each starts as one of the last axes, and takes the fixed-point steps of FastICA, with the log of
    its own smoothed histogram as the contrast (Hastie and Tibshirani, 2003). The smoothing shrinks
    at each step, so the broad outline of the rows leads the way to their narrow valleys. Some
    keep to the ``n_leading`` last axes, where there is less noise to mislead them.
    """
    d = len(white)
    directions = np.eye(d)[-_MOST_STARTS:]
    allowed = np.ones(directions.shape)
    if d > n_leading:
        directions = np.concatenate([directions[-n_leading:], directions])
        allowed = np.ones(directions.shape)
        allowed[:n_leading, :-n_leading] = 0
    middles = _BINS * (np.arange(len(directions))[:, None] + 0.5)
    in_bins = white / _STEP
    for kernel in _KERNELS:
        places = np.minimum(np.maximum(directions @ in_bins, 0.5 - _BINS / 2), _BINS / 2 - 0.5)
        bins = (places + middles).astype(np.intp)
        counts = np.bincount(bins.ravel(), None, middles.size * _BINS).reshape(-1, _BINS) * 1.0
        slopes = np.log(counts @ kernel) @ _SLOPES
        curvatures = np.vecdot(counts, slopes @ _SLOPES)
        directions = slopes.take(bins) @ white.T - curvatures[:, None] * directions
        directions *= allowed
        directions /= np.sqrt(np.vecdot(directions, directions))[:, None] + 1e-300
    return directions
