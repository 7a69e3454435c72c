"""Components learned from the noisy picture itself, for textures that the prior has never seen."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import helmert

from deepmix._engine.driver import Expected, Limits, Steps, fit
from deepmix._engine.progress import Progress
from deepmix._threads import thread_map
from deepmix.restore._eigenbases import Eigenbases, diagonalise
from deepmix.restore._search import FlatTail
from deepmix.restore._sweep import Sweeper, jittered_corners, rows_at

_MAX_VALUES = 2**21  # in the patches to learn from
_LEAST_ENERGY = 1.3  # times the noise's. Patches with less have nothing to teach.
_LEAST_ROWS = 3  # of a component, for each dimension
_LIMITS = Limits(max_iter=2, tol=0.0)
_RANK = 0.5  # as a share of a patch's values
_WEIGHT = 0.2  # beside the prior's 1, if all patches were used
_LOG_SCALES = np.linspace(-1.4, 1.4, 7)
_SCALE_WEIGHTS = np.exp(-(_LOG_SCALES**2) / 0.72) / np.exp(-(_LOG_SCALES**2) / 0.72).sum()


def adapted_components(image: np.ndarray, noise: float, sweeper: Sweeper) -> FlatTail | None:
    """Components of the picture's textured patches, if enough of those are alike."""
    geometry, rng = sweeper.prior.geometry, sweeper.rng
    corners = jittered_corners(image.shape, geometry.size, 2, rng)
    corners = corners[:, rng.permutation(corners.shape[1])[: _MAX_VALUES // geometry.n_values]]
    rows = rows_at(image, corners, geometry)
    textured = rows[rows[:, -2] > _LEAST_ENERGY * geometry.width * noise**2]
    steps = _AdaptationSteps(
        textured, len(rows), noise, sweeper.prior.tree.branches, sweeper.n_jobs
    )
    adapted = fit(steps, _LIMITS, Progress()).model
    return None if adapted is steps.first else adapted


@dataclass
class _AdaptationSteps(Steps[FlatTail]):
    """Hard EM for Gaussians of mean 0 that are seen through white noise."""

    patches: np.ndarray  # `augmented`
    n_drawn: int  # patches, with those that were left out
    noise: float
    first: FlatTail
    n_jobs: int

    def start(self) -> FlatTail:
        return self.first

    def expect(self, model: FlatTail, carried: Any = None) -> Expected:
        score = partial(model.scores, coefficients=model.coefficients(self.noise))
        scores = np.hstack(list(thread_map(score, np.array_split(self.patches, 8), self.n_jobs)))
        return Expected(scores.argmax(axis=0), float(scores.max(axis=0).sum()) / self.n_drawn)

    def maximise(self, model: FlatTail, statistics: np.ndarray, step_size: float) -> FlatTail:
        """The ``statistics`` are labels. A component with too few patches is dropped."""
        values = self.patches[:, :-2]
        basis = helmert(values.shape[1]).astype(np.float32)
        counts = np.bincount(statistics)
        kept = np.flatnonzero(counts >= _LEAST_ROWS * len(basis))
        if not len(kept):
            return model
        groups = (values[statistics == label] for label in kept)
        scatters = np.array([group.T @ group / len(group) for group in groups])
        axes, variances = diagonalise(basis @ scatters @ basis.T)
        signal = signal_variances(variances / self.noise**2, len(basis) / counts[kept, None])
        weights = np.outer(_WEIGHT * counts[kept] / self.n_drawn, _SCALE_WEIGHTS)
        bases = Eigenbases.centred(axes, signal * self.noise**2, np.exp(_LOG_SCALES), weights)
        return FlatTail(bases, _RANK)


def signal_variances(eigenvalues: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """The signal's variance along each eigenvector of a sample covariance, under unit noise.

    ``ratio`` is dimensions over rows. Noise alone gives eigenvalues up to ``(1 + sqrt(ratio))**2``.
    A signal of variance ``s`` gives ``(1 + s) * (1 + ratio / s)``, and an eigenvector that is only
    partly its own (Donoho, Gavish and Johnstone, 2018).
    """
    excess = np.maximum(eigenvalues - 1 - ratio, 2 * np.sqrt(ratio))
    spike = (excess + np.sqrt(np.maximum(excess**2 - 4 * ratio, 0))) / 2
    return np.maximum((spike**2 - ratio) / (spike + ratio), 1e-3)
