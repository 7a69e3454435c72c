"""The compiled search for axes that all components share."""

import numpy as np

from deepmix._kernels.compile import kernel


@kernel
def rotate(
    turned: np.ndarray,
    axes: np.ndarray,
    shares: np.ndarray,
    one_volume: bool,
    max_sweeps: int,
    tol: float,
) -> None:
    """Turn the rows of ``axes``, and the covariances ``turned (d, d, k)`` in them, in place.

    With the variances held, the best angle in the plane of two axes has a closed form. Unlike a
    gradient step, it does not shrink when the columns differ in scale.
    """
    d, _, k = turned.shape
    weights, sizes = shares.copy(), np.empty(k)
    for _ in range(max_sweeps):
        if one_volume:  # Evening out the volumes only changes how much each component counts.
            for c in range(k):
                total = 0.0
                for i in range(d):
                    total += np.log(turned[i, i, c])
                sizes[c] = np.exp(total / d)
            total = 0.0
            for c in range(k):
                total += shares[c] * sizes[c]
            for c in range(k):
                weights[c] = shares[c] * sizes[c] / total
        gain = 0.0
        for i in range(d):
            for j in range(i):
                even = odd = 0.0
                for c in range(k):
                    contrast = weights[c] * (1 / turned[j, j, c] - 1 / turned[i, i, c])
                    even += contrast * (turned[i, i, c] - turned[j, j, c]) / 2
                    odd += contrast * turned[i, j, c]
                step = odd * odd / (np.hypot(even, odd) + even)
                if step > tol / (d * d):
                    gain += step
                    _turn(turned, axes, i, j, np.arctan2(odd, even) / 2)
        if gain < 2 * tol:
            break


@kernel
def _turn(turned: np.ndarray, axes: np.ndarray, i: int, j: int, angle: float) -> None:
    d, _, k = turned.shape
    cos, sin = np.cos(angle), np.sin(angle)
    for m in range(d):
        a, b = axes[i, m], axes[j, m]
        axes[i, m], axes[j, m] = cos * a + sin * b, cos * b - sin * a
        for c in range(k):
            a, b = turned[i, m, c], turned[j, m, c]
            turned[i, m, c], turned[j, m, c] = cos * a + sin * b, cos * b - sin * a
    for m in range(d):
        for c in range(k):
            a, b = turned[m, i, c], turned[m, j, c]
            turned[m, i, c], turned[m, j, c] = cos * a + sin * b, cos * b - sin * a
