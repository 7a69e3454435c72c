"""A Deep GMM on rows with NaN.

A missing value spoils the sharing of layers, so every Gaussian is listed, and all are tried.
"""

from typing import Any

import numpy as np

from deepmix._engine.moments import Moments
from deepmix._engine.posteriors import log_of, softmax
from deepmix._models.covariance.types import COVARIANCE_TYPES
from deepmix._models.deep.diagonals.paths import DiagonalPaths
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.paths import Paths, RowSums, sum_out
from deepmix._models.deep.settings import MAX_VALUES
from deepmix._models.flat.model import FlatModel
from deepmix._models.missing.incomplete import measure_incomplete


def component_gaussians(model: Layers) -> FlatModel:
    """A Gaussian for each symmetry, path and diagonal, at scale 1."""
    d, matrices = model.n_features, model.symmetries.matrices
    count = len(matrices) * model.weights.size * len(model.diagonals)
    if count > (limit := MAX_VALUES // 8 // d**2):
        raise ValueError(
            f"X contains NaN, which a deep model of {d} columns takes up to {limit:,} paths times "
            f"symmetries times diagonals; this one has {count:,}. Drop those rows, or fill them "
            "with GaussianMixture(n_components).fit(X).impute(X)."
        )
    listed = model.gaussians(())
    covariances = listed.covariances(slice(None), slice(None))
    covariances = (matrices[:, None] @ covariances @ matrices.mT[:, None]).reshape(-1, d, d)
    means = (listed.means @ matrices.mT).reshape(-1, d)
    weights = np.outer(model.symmetry_weights, listed.weights).ravel()
    return FlatModel.of(COVARIANCE_TYPES["full"], weights, means, covariances)


class IncompletePaths:
    """``joint`` is ``log p(observed values, component)``, in the order of ``rows``."""

    def __init__(self, X: np.ndarray, paths: Paths, gaussians: FlatModel) -> None:
        self.paths, self.rows = paths, measure_incomplete(X, gaussians)
        model, rows, n_diagonals = paths.model, self.rows, len(paths.model.diagonals)
        self._distances = rows.distances
        if isinstance(paths, DiagonalPaths):
            noise = np.tile(paths.noise_distances.ravel(), len(model.symmetries))
            self._distances = rows.distances + noise[:, None]
        terms = paths.slopes[:, None, None] * self._distances
        terms += log_of(model.scale_weights).T[:, paths.tops.repeat(n_diagonals), None]
        terms -= np.log(model.scales)[:, None, None] * rows.n_observed
        self._scale_shares, totals = sum_out(terms)
        energies = rows.marginal(-2 * totals)
        each = gaussians.offsets()[:, None] - (energies + rows.n_observed * np.log(2 * np.pi)) / 2
        shares, totals = sum_out(each.reshape(-1, n_diagonals, len(X)).swapaxes(0, 1))
        self._diagonal_shares = shares.swapaxes(0, 1)
        costs = np.tile(paths.noise_costs, len(model.symmetries))
        self.joint = totals - costs[:, None]

    def imputed(self) -> np.ndarray:
        """The rows ``(d, n)`` in their own order, with each NaN replaced by its mean."""
        posteriors = self._by_gaussian(softmax(self.joint)[0])
        return self.rows.restore(self.rows.filled(posteriors))

    def sums(self, weights: np.ndarray) -> RowSums:
        """From each component's weights on the rows."""
        model, rows, shares = self.paths.model, self.rows, self._scale_shares
        d, n_symmetries = model.n_features, len(model.symmetries)
        weights = self._by_gaussian(weights)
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
        moments: Any = sum(parts, next(parts))
        if isinstance(self.paths, DiagonalPaths):
            counts = weights.sum(axis=1).reshape(n_symmetries, -1).sum(axis=0)
            moments = self.paths.from_gaussians(moments, counts)
        shares = shares * weights
        by_top = shares.sum(axis=2).reshape(len(shares), n_symmetries, model.sizes[0], -1)
        # At scale s, each missing value adds s^2 to the expected distance.
        distances = np.tensordot(shares, self._distances, axes=2)
        distances += model.scales**2 * (shares.sum(axis=1) @ (d - rows.n_observed))
        return moments, by_top.sum(axis=(1, 3)).T, distances

    def _by_gaussian(self, weights: np.ndarray) -> np.ndarray:
        """Share out each component's weights among its diagonals."""
        return (weights[:, None] * self._diagonal_shares).reshape(-1, weights.shape[1])
