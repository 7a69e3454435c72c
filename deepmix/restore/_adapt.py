"""Components learned from the noisy picture itself, for textures that the prior has never seen."""

from functools import partial

import numpy as np
from scipy.linalg import helmert

from deepmix._threads import thread_map
from deepmix.restore._components import Components, diagonalise
from deepmix.restore._prior import Prior
from deepmix.restore._search import Sketch
from deepmix.restore._sweep import jittered_corners, rows_at

_MAX_VALUES = 2**21  # in the patches to learn from
_BUSY = 1.3  # Patches with less than so many times the noise's energy have nothing to teach.
_ROUNDS = 2
_LEAST_ROWS = 3  # for each dimension
_SHARE = 0.2  # their weight, beside the prior's 1
_LOG_SCALES = np.linspace(-1.4, 1.4, 7)
_SCALE_WEIGHTS = np.exp(-(_LOG_SCALES**2) / 0.72) / np.exp(-(_LOG_SCALES**2) / 0.72).sum()


def own_components(
    image: np.ndarray, noise: float, prior: Prior, rng: np.random.Generator, n_jobs: int
) -> Sketch | None:
    """Hard EM on the picture's busy patches, from the branches of the prior's tree."""
    geometry, sketch = prior.geometry, prior.tree.branches
    corners = jittered_corners(image.shape, geometry.size, 2, rng)
    corners = corners[:, rng.permutation(corners.shape[1])[: _MAX_VALUES // geometry.n_values]]
    rows = rows_at(image, corners, geometry)
    rows = rows[rows[:, -2] > _BUSY * geometry.width * noise**2]
    basis = helmert(geometry.n_values).astype(np.float32)
    for _ in range(_ROUNDS):
        score = partial(sketch.scores, table=sketch.table(noise))
        parts = thread_map(score, np.array_split(rows, 8), n_jobs)
        labels = np.concatenate([scores.argmax(axis=0) for scores in parts])
        counts = np.bincount(labels)
        kept = np.flatnonzero(counts >= _LEAST_ROWS * geometry.width)
        if not len(kept):
            return None
        groups = (rows[labels == label, :-2] for label in kept)
        scatters = np.array([group.T @ group / len(group) for group in groups])
        axes, variances = diagonalise(basis @ scatters @ basis.T)
        signal = signal_variances(variances / noise**2, geometry.width / counts[kept, None])
        weights = np.outer(_SHARE * counts[kept] / corners.shape[1], _SCALE_WEIGHTS)
        own = Components.centred(axes, signal * noise**2, np.exp(_LOG_SCALES), weights)
        sketch = Sketch(own, 0.5)
    return sketch


def signal_variances(eigenvalues: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """The signal's variance along each eigenvector of a sample covariance, under unit noise.

    ``ratio`` is dimensions over rows. Noise alone gives eigenvalues up to ``(1 + sqrt(ratio))**2``.
    A signal of variance ``s`` gives ``(1 + s) * (1 + ratio / s)``, and an eigenvector that is only
    partly its own (Donoho, Gavish and Johnstone, 2018).
    """
    excess = np.maximum(eigenvalues - 1 - ratio, 2 * np.sqrt(ratio))
    spike = (excess + np.sqrt(np.maximum(excess**2 - 4 * ratio, 0))) / 2
    return np.maximum((spike**2 - ratio) / (spike + ratio), 1e-3)
