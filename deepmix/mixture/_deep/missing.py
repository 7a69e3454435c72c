"""A Deep GMM on rows with NaN.

A missing value spoils the sharing of layers, so every Gaussian is listed, and all are tried.
"""

from collections.abc import Iterator

import numpy as np

from deepmix.mixture._covariance.types import COVARIANCE_TYPES
from deepmix.mixture._deep.layers import Layers
from deepmix.mixture._deep.paths import Paths
from deepmix.mixture._deep.settings import MAX_VALUES
from deepmix.mixture._engine.moments import Moments
from deepmix.mixture._engine.posteriors import log_of, softmax
from deepmix.mixture._flat.model import FlatModel
from deepmix.mixture._missing.incomplete import measure_incomplete

_PIECE_VALUES = 2**21


def component_gaussians(model: Layers) -> FlatModel:
    """A Gaussian for each component, at scale 1."""
    d, matrices = model.n_features, model.symmetries.matrices
    count, limit = model.weights.size * len(matrices), MAX_VALUES // 8 // d**2
    if count > limit:
        raise ValueError(
            f"X contains NaN, which a deep model of {d} columns takes up to {limit:,} pairs of a "
            f"path and a symmetry; this one has {count:,}. Drop those rows, or fill them with "
            "GaussianMixture(n_components).fit(X).impute(X)."
        )
    roots = (matrices[:, None] @ model.path_roots()).reshape(-1, d, d)
    means = (model.path_means() @ matrices.mT).reshape(-1, d)
    weights = np.outer(model.symmetry_weights, model.weights).ravel()
    return FlatModel.of(COVARIANCE_TYPES["full"], weights, means, roots @ roots.mT)


def pieces(X: np.ndarray, paths: Paths) -> Iterator[slice]:
    """Spans of rows whose arrays over components and scales stay small."""
    size = max(1, _PIECE_VALUES // (paths.n_components * max(len(paths.slopes), X.shape[1])))
    return (slice(start, start + size) for start in range(0, len(X), size))


class IncompletePaths:
    """``joint`` is ``log p(observed values, component)``, in the order of ``rows``."""

    def __init__(self, X: np.ndarray, paths: Paths, gaussians: FlatModel) -> None:
        self.paths, self.rows = paths, measure_incomplete(X, gaussians)
        model, rows = paths.model, self.rows
        terms = paths.slopes[:, None, None] * rows.distances
        terms += log_of(model.scale_weights).T[:, paths.tops, None]
        terms -= np.log(model.scales)[:, None, None] * rows.n_observed
        shares, totals = softmax(terms.reshape(len(terms), -1))
        self._scale_shares = shares.reshape(terms.shape)
        energies = rows.marginal(-2 * totals.reshape(terms.shape[1:]))
        offsets = gaussians.offsets() - np.tile(paths.noise_costs, len(model.symmetries))
        self.joint = offsets[:, None] - (energies + rows.n_observed * np.log(2 * np.pi)) / 2

    def sums(self, weights: np.ndarray) -> tuple[Moments, np.ndarray, np.ndarray, np.ndarray]:
        """The fields of `PathStatistics`, but for the objective, from each component's weights."""
        model, rows, shares = self.paths.model, self.rows, self._scale_shares
        d, n_symmetries = model.n_features, len(model.symmetries)
        every = rows.moments(weights, np.tensordot(model.scales**-2, shares, axes=1))
        parts = (
            Moments(totals, means @ inverse.T, inverse @ scatter @ inverse.T)
            for totals, means, scatter, inverse in zip(
                every.weights.reshape(n_symmetries, -1),
                every.means.reshape(n_symmetries, -1, d),
                every.scatter.reshape(n_symmetries, -1, d, d),
                model.symmetries.inverses,
                strict=True,
            )
        )
        shares = shares * weights
        by_top = shares.sum(axis=2).reshape(len(shares), n_symmetries, model.sizes[0], -1)
        # At scale s, each missing value adds s^2 to the expected distance.
        distances = np.tensordot(shares, rows.distances, axes=2)
        distances += model.scales**2 * (shares.sum(axis=1) @ (d - rows.n_observed))
        counts = weights.sum(axis=1).reshape(n_symmetries, -1)
        return sum(parts, next(parts)), counts, by_top.sum(axis=(1, 3)).T, distances
