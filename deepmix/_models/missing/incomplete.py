"""Gaussian components on a block with missing values: marginals, expected moments, imputation."""

from typing import NamedTuple

import numpy as np

from deepmix._engine.moments import Moments, diagonals
from deepmix._kernels.switch import use_kernels
from deepmix._models.flat.model import FlatModel


def measure_incomplete(X: np.ndarray, model: FlatModel) -> "Incomplete":
    if use_kernels(2 * X.size * model.means.size):
        return _Grouped(X, model)
    return Incomplete(X, model)


class Incomplete:
    """Rows measured one by one. Arguments and results follow an order of the class's own.

    Given the observed values, the missing ones ``M`` of a Gaussian with precision ``P`` have
    covariance ``inv(P[M, M])``. Filling in their conditional means leaves the Mahalanobis distance
    of the observed values.
    """

    distances: np.ndarray  # (k, n)
    log_dets: np.ndarray  # (k, n): of P[M, M]

    def __init__(self, X: np.ndarray, model: FlatModel) -> None:
        (n, d), missing, self._diagonal = X.shape, np.isnan(X), model.kind.diagonal
        self.order, self.n_observed = np.arange(n), d - missing.sum(axis=1)
        whiten = model.whiten()[:, :, None] * np.eye(d) if self._diagonal else model.whiten()
        precisions, self._holed = whiten.mT @ whiten, np.flatnonzero(self.n_observed < d)
        block = missing[self._holed, :, None] & missing[self._holed, None, :]
        padded = np.where(block, precisions[:, None], np.eye(d))
        self._spreads = np.linalg.inv(padded) * block
        residuals = np.where(missing, 0.0, X - model.means[:, None])
        pulls = residuals[:, self._holed] @ precisions
        residuals[:, self._holed] -= (self._spreads @ pulls[..., None])[..., 0]
        self._filled = np.where(missing, model.means[:, None] + residuals, X)
        self._X, self.distances = X, ((residuals @ whiten.mT) ** 2).sum(axis=2)
        self.log_dets = np.zeros_like(self.distances)
        self.log_dets[:, self._holed] = np.linalg.slogdet(padded)[1]

    def marginal(self, energies: np.ndarray) -> np.ndarray:
        """Add, in place, what turns each log-determinant into that of the observed columns."""
        energies += self.log_dets
        return energies

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """From the block's own order to this one."""
        return values[self.order]

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Put the last axis back in the block's own order."""
        out = np.empty_like(values)
        out[..., self.order] = values
        return out

    def moments(self, posteriors: np.ndarray, factors: np.ndarray | None = None) -> Moments:
        """Expected moments, where each row multiplies the precision by its ``factors``."""
        weights = posteriors if factors is None else posteriors * factors
        totals, origins = weights.sum(axis=1), weights.argmax(axis=1)[:, None, None]
        origins = np.take_along_axis(self._filled, origins, axis=1)
        shares = weights / np.where(totals > 0, totals, 1.0)[:, None]
        means = origins + shares[:, None] @ (self._filled - origins)
        residuals = (self._filled - means) * np.sqrt(weights)[:, :, None]
        scatter = np.einsum("kn,knij->kij", posteriors[:, self._holed], self._spreads)
        scatter = residuals.mT @ residuals + (scatter + scatter.mT) / 2
        return Moments(totals, means[:, 0], diagonals(scatter) if self._diagonal else scatter)

    def filled(self, posteriors: np.ndarray) -> np.ndarray:
        """The rows ``(d, n)`` with each NaN replaced by its conditional mean."""
        means = np.einsum("kn,kni->ni", posteriors, self._filled)
        return np.where(np.isnan(self._X), means, self._X).T

    def means(self, column: int) -> np.ndarray:
        """The conditional means ``(k, n)`` of a column that every row lacks."""
        return self._filled[:, :, column]


class _Holes(NamedTuple):
    X: np.ndarray  # The rows, sorted by their pattern of NaN.
    starts: np.ndarray  # of the runs of one pattern, none of which crosses a tile
    firsts: np.ndarray  # where each row's begin, in the list of missing cells:
    rows: np.ndarray
    columns: np.ndarray


class _Grouped(Incomplete):
    """Rows sorted by their pattern of NaN, for kernels that invert each pattern's block once."""

    def __init__(self, X: np.ndarray, model: FlatModel) -> None:
        from deepmix._models.missing import kernels

        (n, d), k, self._diagonal = X.shape, len(model.means), model.kind.diagonal
        padded = np.zeros((n, -(-d // 16) * 16), bool)
        np.isnan(X, out=padded[:, :d])
        keys = np.packbits(padded.ravel()).view(np.uint16).reshape(n, -1)
        self.order = np.lexsort(keys.T)
        X, keys = X.take(self.order, axis=0), keys[self.order]
        new = np.arange(n + 1) % kernels.TILE == 0
        new[1:n] |= (keys[1:] != keys[:-1]).any(axis=1)
        new[n] = True
        self._missing = np.isnan(X)
        rows, columns = np.divmod(np.flatnonzero(self._missing), d)
        counts = np.bincount(rows, minlength=n)
        cells = rows.view(np.uint64), columns.view(np.uint64)  # Unsigned indices are quicker.
        self._holes = _Holes(X, np.flatnonzero(new), np.append(0, counts.cumsum()), *cells)
        self.n_observed, self._means = d - counts, np.array(model.means, order="C")
        whiten = np.array(model.whiten(), order="C").reshape(k, d, -1)
        self._precisions = np.array(model.each(model.precisions), order="C").reshape(k, d, -1)
        self._fills = np.empty((k, 0 if self._diagonal else len(columns)))
        gaussians = self._means, whiten, self._precisions
        self.distances, self.log_dets = kernels.distances(self._holes, *gaussians, self._fills)
        if self._diagonal:
            self.log_dets = np.log(self._precisions[:, :, 0]) @ self._missing.T

    def moments(self, posteriors: np.ndarray, factors: np.ndarray | None = None) -> Moments:
        from deepmix._models.missing import kernels

        weights = posteriors if factors is None else posteriors * factors
        (k, d), holes = self._means.shape, self._holes
        found = Moments.zeros(k, d, self._diagonal)
        fields = found.weights, found.means, found.scatter.reshape(k, d, -1)
        kernels.filled_moments(holes, self._means, self._fills, posteriors, weights, fields)
        if self._diagonal:
            found.scatter[...] += posteriors @ self._missing / self._precisions[:, :, 0]
        else:
            masses = np.add.reduceat(posteriors, holes.starts[:-1], axis=1)
            kernels.add_spreads(holes, self._precisions, masses, found.scatter)
        return found

    def filled(self, posteriors: np.ndarray) -> np.ndarray:
        X, _, _, rows, columns = self._holes
        X = np.where(self._missing, posteriors.T @ self._means, X)
        if not self._diagonal:
            X[rows, columns] += np.einsum("kf,kf->f", posteriors[:, rows], self._fills)
        return X.T

    def means(self, column: int) -> np.ndarray:
        means = self._means[:, column, None].repeat(len(self.order), axis=1)
        return means if self._diagonal else means + self._fills[:, self._holes.columns == column]
