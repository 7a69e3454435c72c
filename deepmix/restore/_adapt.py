"""Components learned from the noisy picture itself, for textures that the prior has never seen."""

from functools import partial

import numpy as np
from scipy.linalg import helmert

from deepmix._clustering import lloyd
from deepmix._threads import thread_map
from deepmix.restore._eigenbases import Eigenbases, diagonalise
from deepmix.restore._search import FlatTail
from deepmix.restore._sweep import Sweeper, jittered_corners, rows_at

_MAX_VALUES = 2**21  # in the patches to learn from
_LEAST_ENERGY = 1.3  # times the noise's. Patches with less have nothing to teach.
_LEAST_ROWS = 3  # of a component, for each dimension
_ITERATIONS = 2  # of hard EM. Each scores all the textured patches again.
_RANK = 0.5  # as a share of a patch's values
_WEIGHT = 0.2  # beside the prior's 1, if all patches were used
_LOG_SCALES = np.linspace(-1.4, 1.4, 7)  # variances from a quarter to four times its own
_SCALE_WEIGHTS = np.exp(-(_LOG_SCALES**2) / 0.72) / np.exp(-(_LOG_SCALES**2) / 0.72).sum()


def adapted_components(image: np.ndarray, noise: float, sweeper: Sweeper) -> FlatTail | None:
    """Components of the picture's textured patches, if enough of those are alike.

    They come from hard EM, for Gaussians of mean 0 that are seen through white noise.
    """
    geometry, rng = sweeper.prior.geometry, sweeper.rng
    corners = jittered_corners(image.shape, geometry.size, 2, rng)
    corners = corners[:, rng.permutation(corners.shape[1])[: _MAX_VALUES // geometry.n_values]]
    rows = rows_at(image, corners, geometry)
    textured = rows[rows[:, -2] > _LEAST_ENERGY * geometry.width * noise**2]
    basis = helmert(geometry.n_values).astype(np.float32)

    def assign(model: FlatTail) -> np.ndarray:
        score = partial(model.scores, coefficients=model.coefficients(noise))
        scores = thread_map(score, np.array_split(textured, 8), sweeper.n_jobs)
        return np.hstack(list(scores)).argmax(axis=0)

    def update(model: FlatTail, labels: np.ndarray) -> FlatTail:
        """A component with too few patches is dropped."""
        counts = np.bincount(labels)
        kept = np.flatnonzero(counts >= _LEAST_ROWS * len(basis))
        if not len(kept):
            return model
        groups = (textured[labels == label, :-2] for label in kept)
        scatters = np.array([group.T @ group / len(group) for group in groups])
        axes, variances = diagonalise(basis @ scatters @ basis.T)
        signal = signal_variances(variances / noise**2, len(basis) / counts[kept, None])
        weights = np.outer(_WEIGHT * counts[kept] / len(rows), _SCALE_WEIGHTS)
        bases = Eigenbases.centred(axes, signal * noise**2, np.exp(_LOG_SCALES), weights)
        return FlatTail(bases, _RANK)

    first = sweeper.prior.tree.branches
    adapted, _ = lloyd(first, assign, update, _ITERATIONS)
    return None if adapted is first else adapted


def signal_variances(eigenvalues: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """The signal's variance along each eigenvector of a sample covariance, under unit noise.

    ``ratio`` is dimensions over rows. Noise alone gives eigenvalues up to ``(1 + sqrt(ratio))**2``.
    A signal of variance ``s`` gives ``(1 + s) * (1 + ratio / s)``, and an eigenvector that is only
    partly its own (Donoho, Gavish and Johnstone, 2018).
    """
    excess = np.maximum(eigenvalues - 1 - ratio, 2 * np.sqrt(ratio))
    spike = (excess + np.sqrt(np.maximum(excess**2 - 4 * ratio, 0))) / 2
    return np.maximum((spike**2 - ratio) / (spike + ratio), 1e-3)
